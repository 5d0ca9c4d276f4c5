//! HTTP for those who expect a stream: a send returns at once, and each answer comes in later.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use meshling_carrier::BodyError;
use meshling_runtime::{spawn, time::sleep};
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use tokio_util::sync::CancellationToken;

use super::{HttpTransport, Link};
use crate::{
    Error, FramedTransport, Refusal,
    framed::{from_typed, to_typed},
    message::{Id, Message, RpcError},
    transport::{Outgoing, Sender},
};

/// For the refusals that are still to come once the server has forgotten the session.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

/// The requests whose responses are being read, and the means to hang up on each.
#[derive(Default)]
pub(super) struct Exchanges(Mutex<HashMap<Id, CancellationToken>>);

impl Link {
    /// Sends `message`, and hangs up on the request that it cancels, if any. Both take effect in the
    /// order of the calls to this, whenever their futures are polled.
    fn send_in_order(
        self: &Arc<Self>,
        message: Message,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let hang_up = self.closed.child_token();
        if let Message::Request { id, .. } = &message {
            self.exchanges.0.lock().insert(id.clone(), hang_up.clone());
        } else if let Some(cancelled) =
            message.cancelled().and_then(|id| self.exchanges.0.lock().remove(&id))
        {
            cancelled.cancel();
        }
        let link = self.clone();
        async move {
            let sent = hang_up.run_until_cancelled(link.sender().send(&message)).await;
            if let Message::Request { id, .. } = &message {
                link.exchanges.0.lock().remove(id);
            }
            sent.unwrap_or(Ok(()))
        }
    }
}

impl Transport<RoleClient> for HttpTransport {
    type Error = Error;

    // So that only a program that uses this compiles rmcp's serializers.
    #[inline]
    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let sending = from_typed(&message).map(|message| self.link.send_in_order(message));
        async move { sending?.await }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            if let Ok(message) = to_typed(self.incoming.recv().await?.ok()?) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), Error> {
        self.link.close().await;
        Ok(())
    }
}

impl HttpTransport {
    /// For passing another client's messages on. Each request gets an answer, if only an error.
    pub(crate) fn into_frames(self) -> FramedTransport {
        let link = self.link();
        let forgotten = link.forgotten.clone().cancelled_owned();
        let ended = forgotten.then(|()| sleep(LAST_ANSWERS));
        let incoming = self.with_streams().into_halves().incoming.take_until(ended);
        let limit = link.limit();
        FramedTransport::from_halves(Sender::new(Forwarder(link), limit), incoming.boxed())
    }
}

struct Forwarder(Arc<Link>);

impl Outgoing for Forwarder {
    fn send<'a>(
        &'a self,
        message: &'a Message,
        has_left: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        has_left.store(true, Ordering::Release);
        let link = self.0.clone();
        let sending = link.send_in_order(message.clone());
        Box::pin(async move {
            if let Message::Request { id, .. } = message {
                spawn(answer_if_failed(link, id.clone(), sending));
            } else if let Err(error) = sending.await {
                // One that the server turns down is no reason to cut the calls in flight.
                tracing::debug!(%error, "a notification was lost");
            }
            Ok(())
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.0.close()
    }
}

/// The cause may name private addresses, so the caller is not told it.
async fn answer_if_failed(
    link: Arc<Link>,
    id: Id,
    sending: impl Future<Output = Result<(), Error>>,
) {
    let Err(error) = sending.await else { return };
    tracing::debug!(%error, "the MCP server failed");
    let error = match error {
        Error::Status { status, .. } => {
            RpcError::internal(format!("the server answered with status {status}"))
        }
        Error::Interrupted(cause)
            if matches!(cause.downcast_ref(), Some(BodyError::TooLarge(_))) =>
        {
            RpcError::internal(cause)
        }
        Error::BadAnswer(_) => RpcError::internal(error),
        _ if error.may_have_run() => RpcError::internal("the server broke off"),
        _ => ErrorData::from(Refusal::Stopped).into(),
    };
    link.deliver_as_it_is(Ok(Message::response(id, Err(error))), None).await;
}
