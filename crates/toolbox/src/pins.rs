//! Trust on first use: the first definition of a tool, or of any other item, is kept, and a later one must be approved.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use meshling_carrier::BoxError;
use serde::{Deserialize, Serialize};

use crate::{Entry, Error, digest};

const VERSION: u32 = 1;
const LOCK_LIMIT: Duration = Duration::from_secs(5);
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// The file is read for each use, so an approval by another process counts.
#[derive(Clone, Debug)]
pub(crate) struct Pins(pub(crate) PathBuf);

/// What one definition is pinned as.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pin {
    /// The group's key. For what is not a tool, `#` and its kind follow.
    pub(crate) group: String,
    /// Its name at its server.
    pub(crate) name: String,
    pub(crate) digest: String,
}

/// By group, then by the item's own name.
type Digests = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    #[serde(default)]
    pins: Digests,
}

impl Pins {
    /// Pins the new ones among `entries`, and returns those that are not as they were pinned.
    pub(crate) fn changed<'a>(
        &self,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> Result<Vec<Entry>, Error> {
        self.edit(|pins| {
            let is_changed = |entry: &&Entry| {
                let digest = entry.digest();
                let group = pins.entry(entry.0.live.pin_key.clone()).or_default();
                let pin = group.entry(entry.own_name().into()).or_insert_with(|| digest.clone());
                if *pin != digest && *pin == hex::encode(digest::with_rounded_doubles(entry.tool()))
                {
                    pin.clone_from(&digest);
                }
                *pin != digest
            };
            entries.filter(is_changed).cloned().collect()
        })
    }

    /// Pins the new ones among `items`, and returns those that are not as they were pinned.
    pub(crate) fn changed_items(&self, items: Vec<Pin>) -> Result<HashSet<Pin>, Error> {
        self.edit(|pins| {
            let is_changed = |item: &Pin| {
                let group = pins.entry(item.group.clone()).or_default();
                *group.entry(item.name.clone()).or_insert_with(|| item.digest.clone())
                    != item.digest
            };
            items.into_iter().filter(is_changed).collect()
        })
    }

    pub(crate) fn approve(&self, pin: Pin) -> Result<(), Error> {
        self.edit(|pins| drop(pins.entry(pin.group).or_default().insert(pin.name, pin.digest)))
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Digests) -> T) -> Result<T, Error> {
        let edited = || {
            // Programs that reach one file by different links must take the same lock.
            let target = fs::canonicalize(&self.0).unwrap_or_else(|_| self.0.clone());
            let lock = File::create(target.with_added_extension("lock"))?;
            wait_for(&lock)?;
            let before = read(&self.0)?;
            let mut pins = before.clone();
            let outcome = change(&mut pins);
            if pins != before {
                write(&self.0, pins)?;
            }
            Ok(outcome)
        };
        edited().map_err(|error: BoxError| Error::Pins {
            path: self.0.clone(),
            reason: error.to_string(),
        })
    }
}

/// A process that has been stopped may hold the lock for good.
fn wait_for(lock: &File) -> Result<(), BoxError> {
    let since = Instant::now();
    loop {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) if since.elapsed() < LOCK_LIMIT => {
                std::thread::sleep(LOCK_RETRY)
            }
            Err(TryLockError::WouldBlock) => {
                return Err(
                    format!("another process has held their lock for over {LOCK_LIMIT:?}").into()
                );
            }
            locked => return Ok(locked?),
        }
    }
}

fn read(path: &Path) -> Result<Digests, BoxError> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Digests::new()),
        text => text?,
    };
    match serde_json::from_str(text.trim_start_matches('\u{feff}'))? {
        Saved { version: VERSION, pins } => Ok(pins),
        Saved { version, .. } => {
            Err(format!("they are of version {version}, and this program reads {VERSION}").into())
        }
    }
}

fn write(path: &Path, pins: Digests) -> Result<(), BoxError> {
    let text = serde_json::to_string_pretty(&Saved { version: VERSION, pins })? + "\n";
    Ok(meshling_atomic_file::update(path, text.as_bytes())?)
}
