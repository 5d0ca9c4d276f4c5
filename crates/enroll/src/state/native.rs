//! Files, and the system's locks on them.

use std::{
    env,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use meshling_atomic_file::replace_under_lock;
use meshling_runtime::spawn_blocking;
use tokio::io::AsyncReadExt;

pub(super) const CLAIM_PATIENCE: Duration = Duration::ZERO;
pub(crate) const IN_USE_BY: &str =
    "another member; give each its own, with AGENTMESH_STATE_DIR or the state_dir setting";

pub(crate) fn usual_dir() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".config/agentmesh/mcp"))
}

pub(super) fn file_in(dir: &Path, name: &str) -> PathBuf {
    dir.join(name)
}

pub(super) async fn create_dir(dir: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let dir = dir.to_owned();
    spawn_blocking(move || builder.recursive(true).create(dir)).await?
}

/// Stops one byte past `limit`.
pub(crate) async fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    tokio::fs::File::open(path).await?.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

pub(super) async fn replace(path: &Path, contents: Vec<u8>, lock: Arc<Lock>) -> io::Result<()> {
    let path = path.to_owned();
    let write = move || {
        let _held = lock;
        replace_under_lock(&path, &contents)
    };
    spawn_blocking(write).await?
}

#[derive(Debug)]
pub(super) struct Lock(File);

impl Lock {
    pub(super) async fn try_take(path: &Path, alone: bool) -> io::Result<Option<Self>> {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.create(true).write(true).truncate(false);
        let path = path.to_owned();
        let file = spawn_blocking(move || options.open(path)).await??;
        match if alone { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) fn release(&self) {
        if let Err(error) = self.0.unlock() {
            tracing::warn!(%error, "could not unlock the state directory");
        }
    }
}

impl Drop for Lock {
    /// Closing is not enough: a child process that is being started shares the open file.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}
