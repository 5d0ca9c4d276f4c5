//! The thread that has the connection. Whatever is waiting goes into one transaction, so that many
//! writes share one wait for the disk.

use std::sync::mpsc;

use meshling_a2a_http::{BoxError, store::StoreResult};
use rusqlite::Connection;
use tokio::sync::oneshot;

const MAX_BATCH: usize = 512;

/// The thread ends with the last clone.
#[derive(Clone)]
pub(super) struct Worker(mpsc::Sender<Request>);

struct Request {
    writes: bool,
    work: Work,
    fail: Box<dyn FnOnce(&str) + Send>,
}

type Work = Box<dyn FnOnce(&Connection) -> rusqlite::Result<Answer> + Send>;
/// Hands a result over. It is held back until the transaction has been committed.
type Answer = Box<dyn FnOnce() + Send>;

impl Worker {
    pub(super) async fn start(
        open: impl FnOnce() -> Result<Connection, BoxError> + Send + 'static,
    ) -> Result<Self, BoxError> {
        let (requests, queue) = mpsc::channel();
        let (tell, opened) = oneshot::channel();
        std::thread::Builder::new().name("task-store".into()).spawn(move || match open() {
            Ok(database) => {
                tell.send(Ok(())).ok();
                serve(&database, &queue);
            }
            Err(error) => drop(tell.send(Err(error))),
        })?;
        opened.await??;
        Ok(Self(requests))
    }

    pub(super) fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreResult<'static, T> {
        self.submit(false, work)
    }

    pub(super) fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreResult<'static, T> {
        self.submit(true, work)
    }

    fn submit<T: Send + 'static>(
        &self,
        writes: bool,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreResult<'static, T> {
        let (succeed, result) = oneshot::channel();
        let (fail, failure) = oneshot::channel::<String>();
        let request = Request {
            writes,
            work: Box::new(move |database| {
                let result = work(database)?;
                Ok(Box::new(move || drop(succeed.send(result))))
            }),
            fail: Box::new(move |cause| drop(fail.send(cause.into()))),
        };
        self.0.send(request).ok();
        Box::pin(async move {
            match result.await {
                Ok(result) => Ok(result),
                Err(_) => Err(failure.await.map_err(|_| "the store's thread has ended")?.into()),
            }
        })
    }
}

fn serve(database: &Connection, queue: &mpsc::Receiver<Request>) {
    while let Ok(first) = queue.recv() {
        let batch: Vec<_> = [first].into_iter().chain(queue.try_iter().take(MAX_BATCH)).collect();
        let writes = batch.iter().any(|request| request.writes);
        let (works, fails): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|request| (request.work, request.fail)).unzip();
        let run = || {
            database.execute_batch(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" })?;
            let answers: rusqlite::Result<Vec<_>> =
                works.into_iter().map(|work| work(database)).collect();
            answers.and_then(|answers| database.execute_batch("COMMIT").map(|()| answers))
        };
        match run() {
            Ok(answers) => answers.into_iter().for_each(|answer| answer()),
            Err(error) => {
                database.execute_batch("ROLLBACK").ok();
                fails.into_iter().for_each(|fail| fail(&error.to_string()));
            }
        }
    }
}
