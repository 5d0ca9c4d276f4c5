//! Futures as promises, and streams as something to ask for the next item.

use std::rc::Rc;

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, Either, LocalBoxFuture, select},
    lock::Mutex,
    stream::{self, LocalBoxStream},
};
use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, future_to_promise};

use crate::error::Result;

/// A promise that settles when the caller has stopped waiting.
pub(crate) type Cancel = Option<Promise>;

/// `work` is dropped if it is cancelled, and nobody looks at its promise then.
pub(crate) fn run<T: Into<JsValue>>(
    cancel: Cancel,
    work: impl Future<Output = Result<T>> + 'static,
) -> Promise {
    run_boxed(cancel, work.map(|output| output.map(Into::into)).boxed_local())
}

fn run_boxed(cancel: Cancel, work: LocalBoxFuture<'static, Result<JsValue>>) -> Promise {
    future_to_promise(async {
        let Some(cancel) = cancel else { return work.await };
        match select(JsFuture::from(cancel), work).await {
            Either::Left(_) => Ok(JsValue::UNDEFINED),
            Either::Right((output, _)) => output,
        }
    })
}

/// Freeing it drops its source, even while `next` waits.
#[wasm_bindgen]
pub struct Stream {
    items: Rc<Mutex<LocalBoxStream<'static, Result<JsValue>>>>,
    abort: AbortHandle,
}

impl Stream {
    pub(crate) fn new<T: Into<JsValue>>(
        items: impl futures::Stream<Item = Result<T>> + 'static,
    ) -> Self {
        let (items, abort) = stream::abortable(items.map(|item| item.map(Into::into)));
        Self { items: Rc::new(Mutex::new(items.fuse().boxed_local())), abort }
    }
}

#[wasm_bindgen]
impl Stream {
    /// Gives `undefined` at the end.
    pub fn next(&self) -> Promise {
        let items = self.items.clone();
        run(None, async move { items.lock().await.next().await.transpose() })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.abort.abort();
    }
}
