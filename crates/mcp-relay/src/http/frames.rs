//! Streamable HTTP as frames, for passing another client's messages on.

use std::sync::Arc;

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
    framed::{Outgoing, encode},
};

impl HttpTransport {
    pub(crate) fn into_frames(self) -> FramedTransport {
        self.set_listening(true);
        let link = self.link.clone();
        let outgoing: Outgoing = Arc::new(move |frame| link.clone().forward(frame).boxed());
        let incoming = stream::unfold(self, async |mut transport| {
            let forgotten = transport.forgotten();
            let message = tokio::select! {
                biased;
                message = transport.incoming.recv() => message?,
                () = forgotten.cancelled(), if transport.link.awaited.lock().is_empty() => return None,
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
        let message: ClientJsonRpcMessage =
            serde_json::from_slice(&frame).map_err(|error| Error::Arguments(error.to_string()))?;
        let JsonRpcMessage::Request(request) = &message else { return self.post(message).await };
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
