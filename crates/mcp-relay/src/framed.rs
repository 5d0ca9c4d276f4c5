use std::{
    fmt, io,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use futures::{
    FutureExt, Sink, SinkExt, Stream, StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream,
};
use meshling_carrier::{CarrierError, Outcome};
use rmcp::{
    ErrorData,
    model::JsonRpcMessage,
    service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage},
    transport::Transport,
};
use serde_json::json;
use tokio::sync::{Mutex, watch};

use crate::{
    Error,
    envelope::{CALL, Envelope},
};

/// The largest MCP message, in bytes.
pub const MAX_MESSAGE: usize = 8 * 1024 * 1024;

const MAX_UNWRITTEN: usize = 64;

/// Why a transport ended, if not cleanly. rmcp reports only that it did.
pub(crate) type Fault = Arc<OnceLock<CarrierError>>;

/// Sends a frame, or with `None` says that there will be no more.
pub(crate) type Outgoing =
    Arc<dyn Fn(Option<Bytes>) -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

/// An rmcp transport on which each frame is one JSON-RPC message.
pub struct FramedTransport {
    outgoing: Outgoing,
    incoming: BoxStream<'static, Result<Bytes, CarrierError>>,
    /// Each message that has not been written yet holds a receiver.
    unwritten: watch::Sender<()>,
    pub(crate) fault: Fault,
}

impl FramedTransport {
    /// Sends and receives on `frames`, which should refuse any over [`MAX_MESSAGE`].
    pub fn new<E>(
        frames: impl Sink<Bytes, Error = E> + Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> Self
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let (outgoing, incoming) = frames.split();
        let broken = |error| CarrierError::new(Outcome::MayHaveRun, error);
        let sink = Arc::new(Mutex::new(Box::pin(outgoing)));
        let send = move |frame| {
            let sink = sink.clone();
            async move {
                let mut sink = sink.lock().await;
                let sent = match frame {
                    Some(frame) => sink.send(frame).await,
                    None => sink.close().await,
                };
                sent.map_err(|error| Error::Interrupted(broken(error)))
            }
            .boxed()
        };
        Self::from_halves(Arc::new(send), incoming.map_err(broken).boxed())
    }

    pub(crate) fn into_halves(self) -> (Outgoing, BoxStream<'static, Result<Bytes, CarrierError>>) {
        (self.outgoing, self.incoming)
    }

    pub(crate) fn from_halves(
        outgoing: Outgoing,
        incoming: BoxStream<'static, Result<Bytes, CarrierError>>,
    ) -> Self {
        Self { outgoing, incoming, unwritten: watch::Sender::new(()), fault: Fault::default() }
    }
}

impl<R: ServiceRole> Transport<R> for FramedTransport {
    type Error = Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<R>,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let (frame, outgoing) = (encode::<R>(message), self.outgoing.clone());
        let unwritten = self.unwritten.subscribe();
        async move {
            let _unwritten = unwritten;
            outgoing(Some(frame?)).await
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<R>> {
        // A caller that does not read its answers is not listened to, or they would pile up.
        if !R::IS_CLIENT && self.unwritten.receiver_count() > MAX_UNWRITTEN {
            self.unwritten.closed().await;
        }
        let message = self.incoming.next().await?.and_then(|frame| {
            serde_json::from_slice(&if R::IS_CLIENT { frame } else { unambiguous(frame) }).map_err(
                |error| {
                    CarrierError::new(
                        Outcome::MayHaveRun,
                        io::Error::other(format!("a message is not JSON-RPC: {error}")),
                    )
                },
            )
        });
        message.map_err(|error| self.fault.set(error)).ok()
    }

    async fn close(&mut self) -> Result<(), Error> {
        // A stream that is already gone is as closed as it can be.
        (self.outgoing)(None).await.ok();
        Ok(())
    }
}

impl fmt::Debug for FramedTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FramedTransport").finish_non_exhaustive()
    }
}

/// A call that could be read as naming two tools loses its parameters, and so is refused.
fn unambiguous(frame: Bytes) -> Bytes {
    match Envelope::read(&frame).filter(|message| message.tool().is_err()) {
        Some(call) => json!({"jsonrpc": "2.0", "id": call.id, "method": CALL}).to_string().into(),
        None => frame,
    }
}

pub(crate) fn encode<R: ServiceRole>(message: TxJsonRpcMessage<R>) -> Result<Bytes, Error> {
    let json = serde_json::to_vec(&message).map_err(|error| Error::Arguments(error.to_string()))?;
    match message {
        _ if json.len() <= MAX_MESSAGE => Ok(json.into()),
        // The caller must hear something, or it would wait out its whole timeout.
        JsonRpcMessage::Response(response) => {
            let text =
                format!("the result is {} bytes, over the limit of {MAX_MESSAGE}", json.len());
            encode::<R>(JsonRpcMessage::error(
                ErrorData::internal_error(text, None),
                Some(response.id),
            ))
        }
        _ => Err(Error::TooLarge(json.len())),
    }
}
