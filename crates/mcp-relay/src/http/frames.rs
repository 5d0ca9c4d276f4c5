//! Streamable HTTP as frames, for passing another client's messages on.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use meshling_carrier::{CarrierError, Outcome};
use rmcp::{
    ErrorData, RoleServer,
    model::{ClientJsonRpcMessage, JsonRpcMessage, RequestId},
};

use super::{HttpTransport, Link};
use crate::{
    Error, FramedTransport, Refusal,
    envelope::Envelope,
    framed::{Outgoing, encode},
};

/// For the refusals that are still to come once the server has forgotten the session.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

impl HttpTransport {
    pub(crate) fn into_frames(self) -> FramedTransport {
        self.set_listening(true);
        let link = self.link.clone();
        let outgoing: Outgoing = Arc::new(move |frame| link.clone().forward(frame).boxed());
        let incoming = stream::unfold(self, async |mut transport| {
            let forgotten = transport.forgotten();
            let ended = forgotten.cancelled().then(|()| tokio::time::sleep(LAST_ANSWERS));
            let message = tokio::select! {
                message = transport.incoming.recv() => message?,
                () = ended => return None,
            };
            let frame = encode::<RoleServer>(message);
            Some((frame.map_err(|error| CarrierError::new(Outcome::MayHaveRun, error)), transport))
        });
        FramedTransport::from_halves(outgoing, incoming.boxed())
    }
}

impl Link {
    async fn forward(self: Arc<Self>, frame: Option<Bytes>) -> Result<(), Error> {
        let Some(frame) = frame else { return self.close().await };
        let Ok(message) = serde_json::from_slice::<ClientJsonRpcMessage>(&frame) else {
            let Some(id) = Envelope::read(&frame).and_then(|sent| sent.method.and(sent.id)) else {
                return Ok(());
            };
            return self
                .deliver(JsonRpcMessage::error(
                    ErrorData::invalid_request("it is not MCP", None),
                    Some(id),
                ))
                .await;
        };
        let JsonRpcMessage::Request(request) = &message else {
            // One that the server turns down is no reason to cut the calls in flight.
            self.post(message)
                .await
                .inspect_err(|error| tracing::debug!(%error, "a notice was lost"))
                .ok();
            return Ok(());
        };
        let (id, answered) = (request.id.clone(), self.post(message));
        tokio::spawn(async move {
            if let Err(error) = answered.await {
                self.report(id, error).await;
            }
        });
        Ok(())
    }

    /// The cause may name private addresses, so the caller is not told it.
    async fn report(&self, id: RequestId, error: Error) {
        tracing::debug!(%error, "the MCP server failed");
        let error = match error {
            Error::Status { status, .. } => {
                ErrorData::internal_error(format!("the server answered with status {status}"), None)
            }
            _ if error.may_have_run() => ErrorData::internal_error("the server broke off", None),
            _ => Refusal::Stopped.into(),
        };
        self.deliver(JsonRpcMessage::error(error, Some(id))).await.ok();
    }
}
