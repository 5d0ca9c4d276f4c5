//! The state directory: two files that every Agent Mesh SDK reads, and two locks of our own.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use meshling_atomic_file::replace_under_lock;
use meshling_authz::Denial;
use meshling_identity::Identity;

use crate::{Credential, Error};

const IDENTITY_FILE: &str = "identity.key";
const CREDENTIAL_FILE: &str = "credential.json";
/// Held while a member runs: alone by one that can be called, together by those that only call.
const MEMBER_LOCK: &str = "member.lock";
/// Held from reading the credential to saving its successor, since a refresh spends the old one.
const WRITE_LOCK: &str = "write.lock";

const MAX_FILE: u64 = 1024 * 1024;
const LOCK_POLL: Duration = Duration::from_millis(20);
const LOCK_PATIENCE: Duration = Duration::from_mins(2);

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
        blocking(move || {
            let identity = parse(&dir.join(IDENTITY_FILE), |bytes| {
                Identity::from_bytes(&bytes).map_err(|e| e.to_string())
            })?;
            let credential = parse(&dir.join(CREDENTIAL_FILE), |bytes| {
                let credential = Credential::from_json(
                    str::from_utf8(&bytes).map_err(|_| "it is not UTF-8 text")?,
                )?;
                let checked = identity
                    .as_ref()
                    .map(|own| credential.token.verify(own.peer_id(), &[], UNIX_EPOCH));
                match checked {
                    Some(Err(denial @ Denial::Malformed(_))) => Err(denial.to_string()),
                    _ => Ok(credential),
                }
            })?;
            Ok(Self { identity, credential })
        })
        .await
    }
}

/// A state directory that this process has a right to use, for as long as this value lives.
#[derive(Debug)]
pub(crate) struct StateDir {
    path: PathBuf,
    claim: File,
}

impl StateDir {
    pub(crate) async fn claim(path: PathBuf, alone: bool) -> Result<Self, Error> {
        blocking(move || {
            let mut builder = fs::DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(&path).map_err(Error::storage("create", &path))?;
            let claim = open_lock(&path.join(MEMBER_LOCK))?;
            if !acquired(if alone { claim.try_lock() } else { claim.try_lock_shared() }, &path)? {
                return Err(Error::StateInUse(path));
            }
            Ok(Self { path, claim })
        })
        .await
    }

    /// Lets another member have the directory, though handles to this one may linger.
    pub(crate) fn release(&self) {
        if let Err(error) = self.claim.unlock() {
            tracing::warn!(%error, "could not unlock the state directory");
        }
    }

    /// Waits for other processes' writes. It polls, so that giving up leaves no thread behind.
    pub(crate) async fn lock(&self) -> Result<Writer, Error> {
        let path = self.path.join(WRITE_LOCK);
        let file = blocking(move || open_lock(&path)).await?;
        let deadline = tokio::time::Instant::now() + LOCK_PATIENCE;
        let mut say_at = Some(tokio::time::Instant::now() + Duration::from_secs(2));
        while !acquired(file.try_lock(), &self.path)? {
            if say_at.take_if(|at| tokio::time::Instant::now() > *at).is_some() {
                tracing::warn!(
                    "waiting for another process that is enrolling in {}",
                    self.path.display()
                );
            }
            if tokio::time::Instant::now() > deadline {
                return Err(Error::StateInUse(self.path.clone()));
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
        Ok(Writer { dir: self.path.clone(), lock: Arc::new(WriteLock(file)) })
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        self.release();
    }
}

/// The right to change the directory's files.
pub(crate) struct Writer {
    dir: PathBuf,
    lock: Arc<WriteLock>,
}

struct WriteLock(File);

impl Drop for WriteLock {
    /// Closing is not enough: a child process that is being started shares the open file.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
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
        let path = self.dir.join(name);
        let lock = self.lock.clone();
        blocking(move || {
            let _held = lock;
            replace_under_lock(&path, &contents).map_err(Error::storage("save", &path))
        })
        .await
    }
}

fn parse<T>(
    path: &Path,
    parse: impl FnOnce(Vec<u8>) -> Result<T, String>,
) -> Result<Option<T>, Error> {
    let mut bytes = Vec::new();
    let parsed =
        match File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes)) {
            Ok(length) if length as u64 > MAX_FILE => {
                Err(format!("it is over the limit of {MAX_FILE} bytes"))
            }
            Ok(_) => parse(bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(Error::storage("read", path)(error)),
        };
    parsed.map(Some).map_err(|reason| Error::DamagedState { path: path.into(), reason })
}

fn open_lock(path: &Path) -> Result<File, Error> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).write(true).truncate(false);
    options.open(path).map_err(Error::storage("open", path))
}

fn acquired(attempt: Result<(), TryLockError>, dir: &Path) -> Result<bool, Error> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(Error::storage("lock", dir)(error)),
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(Error::Interrupted))
}
