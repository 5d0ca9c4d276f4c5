use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures::{
    FutureExt,
    future::{AbortHandle, LocalBoxFuture, abortable},
};
use tokio::sync::oneshot;

/// Runs `work` in a task of its own, which goes on if its handle is dropped.
pub fn spawn<T: 'static>(work: impl Future<Output = T> + 'static) -> JoinHandle<T> {
    let (sender, output) = oneshot::channel();
    // With no `async` block, which would be compiled anew, and hold `work` twice.
    let abort = start(Box::pin(work.map(|output| drop(sender.send(output)))));
    JoinHandle { output, abort }
}

fn start(work: LocalBoxFuture<'static, ()>) -> AbortHandle {
    let (work, abort) = abortable(work);
    wasm_bindgen_futures::spawn_local(work.map(drop));
    abort
}

/// Runs `work` in a task. There is no other thread, so it holds up the event loop meanwhile.
pub fn spawn_blocking<T: 'static>(work: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    spawn(async { work() })
}

/// A task's output, once it has ended.
#[derive(Debug)]
pub struct JoinHandle<T> {
    output: oneshot::Receiver<T>,
    abort: AbortHandle,
}

impl<T> JoinHandle<T> {
    /// Drops the task's work.
    pub fn abort(&self) {
        self.abort.abort();
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.output).poll(cx).map_err(|_| JoinError(()))
    }
}

/// The task was aborted.
#[derive(Debug, thiserror::Error)]
#[error("the task was cancelled")]
pub struct JoinError(());

/// A handle that aborts its task when it is dropped.
#[derive(Debug)]
#[must_use = "dropping it aborts the task"]
pub struct AbortOnDropHandle<T> {
    task: JoinHandle<T>,
    is_detached: bool,
}

impl<T> AbortOnDropHandle<T> {
    /// Takes charge of a task.
    pub fn new(task: JoinHandle<T>) -> Self {
        Self { task, is_detached: false }
    }

    /// Lets the task go on.
    pub fn detach(mut self) {
        self.is_detached = true;
    }
}

impl<T> Future for AbortOnDropHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.task).poll(cx)
    }
}

impl<T> Drop for AbortOnDropHandle<T> {
    fn drop(&mut self) {
        if !self.is_detached {
            self.task.abort();
        }
    }
}

/// The event loop, which unlike a tokio runtime is always there.
#[derive(Clone, Debug)]
pub struct Handle(());

impl Handle {
    /// Never fails.
    pub fn try_current() -> Result<Self, JoinError> {
        Ok(Self(()))
    }

    /// Runs `work` in a task of its own.
    pub fn spawn<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> JoinHandle<T> {
        spawn(work)
    }
}
