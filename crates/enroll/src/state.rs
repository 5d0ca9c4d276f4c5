//! The state directory: two files that every Agent Mesh SDK reads, and two locks of our own.

#[cfg_attr(not(target_family = "wasm"), path = "state/native.rs")]
#[cfg_attr(target_family = "wasm", path = "state/web.rs")]
pub(crate) mod platform;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use meshling_authz::Denial;
use meshling_identity::Identity;
use meshling_runtime::{
    spawn_blocking,
    time::{Instant, sleep},
};

use self::platform::Lock;
use crate::{Credential, Error};

const IDENTITY_FILE: &str = "identity.key";
const CREDENTIAL_FILE: &str = "credential.json";
/// Held while a member runs: alone by one that can be called, together by those that only call.
const MEMBER_LOCK: &str = "member.lock";
/// Held from reading the credential to saving its successor, since a refresh spends the old one.
const WRITE_LOCK: &str = "write.lock";

const MAX_FILE: usize = 1024 * 1024;
const LOCK_POLL: Duration = Duration::from_millis(20);
const LOCK_PATIENCE: Duration = Duration::from_mins(2);
const LONG_WAIT: Duration = Duration::from_secs(2);

/// What a state directory holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SavedState {
    /// The member's key. It is saved before enrollment is approved.
    pub identity: Option<Identity>,
    /// The credential, once there is one.
    pub credential: Option<Credential>,
}

impl SavedState {
    /// Reads a directory without locking or changing it. It need not exist.
    pub async fn read(dir: impl Into<PathBuf>) -> Result<Self, Error> {
        let dir = dir.into();
        let identity = parse(platform::file_in(&dir, IDENTITY_FILE), |bytes| {
            Identity::from_bytes(&bytes).map_err(|error| error.to_string())
        });
        let identity = identity.await?;
        let own_id = identity.as_ref().map(Identity::peer_id);
        let credential = parse(platform::file_in(&dir, CREDENTIAL_FILE), move |bytes| {
            let text = str::from_utf8(&bytes).map_err(|_| "it is not UTF-8 text")?;
            let credential = Credential::from_json(text)?;
            match own_id.map(|own_id| credential.token.verify(own_id, &[], UNIX_EPOCH)) {
                Some(Err(denial @ Denial::Malformed(_))) => Err(denial.to_string()),
                _ => Ok(credential),
            }
        });
        Ok(Self { identity, credential: credential.await? })
    }
}

/// A state directory that this process has a right to use, for as long as this value lives.
#[derive(Debug)]
pub(crate) struct StateDir {
    path: PathBuf,
    claim: Lock,
}

impl StateDir {
    pub(crate) async fn claim(path: PathBuf, alone: bool) -> Result<Self, Error> {
        platform::create_dir(&path).await.map_err(Error::storage("create", &path))?;
        let claim = wait_for_lock(&path, MEMBER_LOCK, alone, platform::CLAIM_PATIENCE).await?;
        Ok(Self { path, claim })
    }

    /// Lets another member have the directory, though handles to this one may linger.
    pub(crate) fn release(&self) {
        self.claim.release();
    }

    /// Waits for other processes' writes.
    pub(crate) async fn lock(&self) -> Result<Writer, Error> {
        let lock = wait_for_lock(&self.path, WRITE_LOCK, true, LOCK_PATIENCE).await?;
        Ok(Writer { dir: self.path.clone(), lock: lock.into() })
    }
}

/// The right to change the directory's files.
pub(crate) struct Writer {
    dir: PathBuf,
    lock: Arc<Lock>,
}

impl Writer {
    pub(crate) async fn read(&self) -> Result<SavedState, Error> {
        SavedState::read(&self.dir).await
    }

    pub(crate) async fn save_identity(&self, identity: &Identity) -> Result<(), Error> {
        self.save(IDENTITY_FILE, identity.to_bytes()).await
    }

    pub(crate) async fn save_credential(&self, credential: &Credential) -> Result<(), Error> {
        let json = credential
            .to_json()
            .map_err(io::Error::from)
            .map_err(Error::storage("save", &self.dir))?;
        self.save(CREDENTIAL_FILE, json.into_bytes()).await
    }

    /// Runs to its end, lock in hand, even if the caller stops waiting.
    async fn save(&self, name: &str, contents: Vec<u8>) -> Result<(), Error> {
        let path = platform::file_in(&self.dir, name);
        let saved = platform::replace(&path, contents, self.lock.clone()).await;
        saved.map_err(Error::storage("save", &path))
    }
}

/// It polls, so that giving up leaves no thread behind.
async fn wait_for_lock(
    dir: &Path,
    name: &str,
    alone: bool,
    patience: Duration,
) -> Result<Lock, Error> {
    let path = platform::file_in(dir, name);
    let since = Instant::now();
    let mut has_warned = false;
    loop {
        if let Some(lock) =
            Lock::try_take(&path, alone).await.map_err(Error::storage("lock", &path))?
        {
            return Ok(lock);
        }
        if since.elapsed() >= patience {
            return Err(Error::StateInUse(dir.into()));
        }
        if since.elapsed() > LONG_WAIT && !has_warned {
            has_warned = true;
            tracing::warn!("waiting for another process that is enrolling in {}", dir.display());
        }
        sleep(LOCK_POLL).await;
    }
}

async fn parse<T: Send + 'static>(
    path: PathBuf,
    parse: impl FnOnce(Vec<u8>) -> Result<T, String> + Send + 'static,
) -> Result<Option<T>, Error> {
    let parsed = match platform::read(&path, MAX_FILE).await {
        Ok(bytes) if bytes.len() > MAX_FILE => {
            Err(format!("it is over the limit of {MAX_FILE} bytes"))
        }
        Ok(bytes) => spawn_blocking(|| parse(bytes)).await.map_err(|_| Error::Interrupted)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Error::storage("read", &path)(error)),
    };
    parsed.map(Some).map_err(|reason| Error::DamagedState { path, reason })
}
