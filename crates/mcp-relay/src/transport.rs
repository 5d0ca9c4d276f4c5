//! What every transport offers the layers above it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use bytes::Bytes;
use futures::{
    Sink, SinkExt,
    future::{BoxFuture, poll_fn},
    stream::BoxStream,
};
use meshling_carrier::CarrierError;
use tokio::sync::Mutex;

use crate::{
    Error,
    message::{Message, Received, RpcError},
};

/// What a transport receives. An error is its last item, and says why.
pub(crate) type Incoming = BoxStream<'static, Result<Received, CarrierError>>;

/// The half of a transport that sends.
pub(crate) trait Outgoing: Send + Sync + 'static {
    /// Sends `message` once, and sets `has_left` just before any of it can leave. Dropping the
    /// future must not spoil later messages.
    fn send<'a>(
        &'a self,
        message: &'a Message,
        has_left: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>>;

    /// Tells the other side that nothing more will come.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::ready(()))
    }

    /// Whether the other side is known to take no more requests.
    fn is_spent(&self) -> bool {
        false
    }
}

/// Takes messages from a transport that has them at hand, which spares a hop to the reading task.
pub(crate) trait Inbox: Send + Sync {
    /// `related` is the request on whose own stream the message came.
    fn deliver(self: Arc<Self>, received: Received, related: Option<u64>)
    -> BoxFuture<'static, ()>;
}

/// An [`Outgoing`] that keeps to the limit on a message's size.
#[derive(Clone)]
pub(crate) struct Sender {
    pub(crate) outgoing: Arc<dyn Outgoing>,
    pub(crate) limit: usize,
}

impl Sender {
    pub(crate) fn new(outgoing: impl Outgoing, limit: usize) -> Self {
        Self { outgoing: Arc::new(outgoing), limit }
    }

    pub(crate) async fn send(&self, message: &Message) -> Result<(), Error> {
        self.send_tracked(message, &AtomicBool::new(false)).await
    }

    pub(crate) async fn send_tracked(
        &self,
        message: &Message,
        has_left: &AtomicBool,
    ) -> Result<(), Error> {
        let (size, limit) = (message.size(), self.limit);
        match message {
            _ if size <= limit => self.outgoing.send(message, has_left).await,
            // The caller must hear something, or it would wait out its whole timeout.
            Message::Response { id, .. } => {
                let text = format!("the result is {size} bytes, over the limit of {limit}");
                let error =
                    Message::Response { id: id.clone(), answer: Err(RpcError::internal(text)) };
                self.outgoing.send(&error, has_left).await
            }
            _ => Err(Error::too_large(size, limit)),
        }
    }
}

/// A sink that callers write to in turn. One that waits for its turn has sent nothing, and the sink
/// keeps a frame whole if its writer gives up.
pub(crate) struct SharedSink<S: Sink<Bytes>> {
    pub(crate) sink: Mutex<Option<S>>,
    /// What a failed write means for its message.
    failure: fn(S::Error) -> Error,
}

impl<S: Sink<Bytes>> SharedSink<S> {
    pub(crate) fn new(sink: S, failure: fn(S::Error) -> Error) -> Self {
        Self { sink: Mutex::new(Some(sink)), failure }
    }
}

impl<S: Sink<Bytes, Error: Send> + Send + Unpin + 'static> Outgoing for SharedSink<S> {
    fn send<'a>(
        &'a self,
        message: &'a Message,
        has_left: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let mut sink = self.sink.lock().await;
            let sink = sink.as_mut().ok_or(Error::Closed)?;
            poll_fn(|context| sink.poll_ready_unpin(context)).await.map_err(self.failure)?;
            has_left.store(true, Ordering::Release);
            sink.start_send_unpin(message.to_frame().into()).map_err(self.failure)?;
            sink.flush().await.map_err(self.failure)
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(mut sink) = self.sink.lock().await.take() {
                // A stream that is already gone is as closed as it can be.
                sink.close().await.ok();
            }
        })
    }
}

/// A channel as a transport, for a reader in this process.
impl Outgoing for tokio::sync::mpsc::Sender<Message> {
    fn send<'a>(
        &'a self,
        message: &'a Message,
        has_left: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let room = self.reserve().await.map_err(|_| Error::Closed)?;
            has_left.store(true, Ordering::Release);
            room.send(message.clone());
            Ok(())
        })
    }
}
