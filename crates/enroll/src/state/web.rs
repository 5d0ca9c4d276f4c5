//! IndexedDB and Web Locks in a browser, or a real directory on Node. Each is a few calls of JavaScript.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use js_sys::{Function, Promise, Uint8Array};
use meshling_runtime::{
    js::{self, SendWrapper},
    spawn,
};
use parking_lot::Mutex;
use wasm_bindgen::prelude::*;

/// After a reload, the page before may hold its lock for a moment.
pub(super) const CLAIM_PATIENCE: Duration = Duration::from_secs(1);
pub(crate) const IN_USE_BY: &str = "another tab or process; close that one, give each a state \
     of its own, or let all of them only make calls";

#[wasm_bindgen(module = "/src/state/indexed_db.js")]
extern "C" {
    #[wasm_bindgen(js_name = indexedDbStore)]
    fn indexed_db_store() -> Store;
}

#[wasm_bindgen(module = "/src/state/directory.js")]
extern "C" {
    #[wasm_bindgen(js_name = directoryStore)]
    fn directory_store() -> Option<Store>;
}

#[wasm_bindgen]
extern "C" {
    type Store;

    #[wasm_bindgen(method)]
    fn create(this: &Store, dir: &str) -> Promise;

    /// Gives `undefined` for a file that is not there.
    #[wasm_bindgen(method)]
    fn read(this: &Store, path: &str, limit: usize) -> Promise;

    #[wasm_bindgen(method)]
    fn replace(this: &Store, path: &str, contents: Uint8Array) -> Promise;

    /// Gives a function that releases the lock, or `undefined` if someone else has it.
    #[wasm_bindgen(method, js_name = tryLock)]
    fn try_lock(this: &Store, path: &str, alone: bool) -> Promise;
}

fn ask(
    request: impl FnOnce(Store) -> Promise,
) -> impl Future<Output = io::Result<JsValue>> + Send + 'static {
    let answer = js::settled(request(directory_store().unwrap_or_else(indexed_db_store)));
    futures::TryFutureExt::map_err(answer, io::Error::other)
}

pub(crate) fn usual_dir() -> Option<PathBuf> {
    Some("agentmesh".into())
}

/// A slash that ends `dir` is kept, since it is part of a database's name.
pub(super) fn file_in(dir: &Path, name: &str) -> PathBuf {
    format!("{}/{name}", dir.display()).into()
}

pub(super) async fn create_dir(dir: &Path) -> io::Result<()> {
    ask(|store| store.create(&dir.to_string_lossy())).await.map(drop)
}

/// May stop one byte past `limit`.
pub(crate) async fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let found = ask(|store| store.read(&path.to_string_lossy(), limit + 1)).await?;
    Ok(found.dyn_into::<Uint8Array>().map_err(|_| io::ErrorKind::NotFound)?.to_vec())
}

pub(super) async fn replace(path: &Path, contents: Vec<u8>, lock: Arc<Lock>) -> io::Result<()> {
    let writing = ask(|store| store.replace(&path.to_string_lossy(), contents[..].into()));
    let written = spawn(async move {
        let _held = lock;
        writing.await.map(drop)
    });
    written.await.map_err(io::Error::other)?
}

#[derive(Debug)]
pub(super) struct Lock(Mutex<Option<SendWrapper<Function>>>);

impl Lock {
    /// In a task of its own, so that a lock that nobody waits for any more is released.
    pub(super) async fn try_take(path: &Path, alone: bool) -> io::Result<Option<Self>> {
        let asking = ask(|store| store.try_lock(&path.to_string_lossy(), alone));
        let taken = spawn(async move {
            let release = asking.await?.dyn_into().ok();
            Ok(release.map(|release| Self(Some(SendWrapper::new(release)).into())))
        });
        taken.await.map_err(io::Error::other)?
    }

    pub(super) fn release(&self) {
        let release = self.0.lock().take();
        if let Some(Err(thrown)) = release.map(|release| release.call0(&JsValue::UNDEFINED)) {
            tracing::warn!(error = js::message(&thrown), "could not unlock the state");
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.release();
    }
}
