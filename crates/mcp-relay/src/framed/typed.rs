//! Messages in rmcp's types, for its own service loop.

use futures::StreamExt;
use meshling_runtime::spawn;
use rmcp::{
    model::ErrorCode,
    service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage},
    transport::Transport,
};
use serde::{Serialize, de::DeserializeOwned};

use super::FramedTransport;
use crate::{
    Error,
    gate::Step,
    json::parse_leniently,
    message::{Malformed, Message, Received, read_body},
};

const MAX_UNWRITTEN: usize = 64;

impl<R: ServiceRole> Transport<R> for FramedTransport {
    type Error = Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<R>,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        self.write(from_typed(&message))
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<R>> {
        loop {
            // A caller that does not read its answers is not listened to, or they would pile up.
            if !R::IS_CLIENT && self.unwritten.receiver_count() > MAX_UNWRITTEN {
                self.unwritten.closed().await;
            }
            let received = self.incoming.next().await?;
            let received = received.inspect_err(|error| tracing::debug!(%error, "a stream failed"));
            match to_typed(received.ok()?) {
                Ok(message) => return Some(message),
                // In a task of its own, since rmcp may drop this future at any time.
                Err(malformed) if malformed.request.is_some() => {
                    spawn(self.write(Ok(malformed.refusal())));
                }
                Err(malformed) => tracing::debug!("dropped a message that {}", malformed.fault),
            }
        }
    }

    async fn close(&mut self) -> Result<(), Error> {
        self.sender.outgoing.close().await;
        Ok(())
    }
}

impl FramedTransport {
    fn write(
        &self,
        message: Result<Message, Error>,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let sender = self.sender.clone();
        let unwritten = self.unwritten.subscribe();
        async move {
            let _unwritten = unwritten;
            sender.send(&message?).await
        }
    }
}

pub(crate) fn from_typed(message: &impl Serialize) -> Result<Message, Error> {
    let json = serde_json::to_vec(message).map_err(|error| Error::Arguments(error.to_string()))?;
    let message = read_body(json).pop().and_then(Result::ok);
    message.ok_or_else(|| Error::Arguments("parameters and results must be objects".into()))
}

/// An answer that does not fit the type becomes an error for its request.
pub(crate) fn to_typed<T: DeserializeOwned>(received: Received) -> Result<T, Malformed> {
    let parse = |message: &Message| parse_leniently(&message.to_frame());
    let typed = received.and_then(|message| {
        let (request, answers) = match &message {
            Message::Request { id, .. } => (Some(id.clone()), None),
            Message::Response { id, .. } => (None, id.clone()),
            Message::Notification { .. } => (None, None),
        };
        let unfit = |fault| Malformed { request, answers, code: ErrorCode::INVALID_PARAMS, fault };
        match Step::tool_of(&message) {
            Ok(_) => parse(&message).map_err(|error| unfit(format!("cannot be read: {error}"))),
            Err(_) => Err(unfit("must name exactly one tool".into())),
        }
    });
    typed.or_else(|malformed| {
        malformed.substitute().and_then(|error| parse(&error).ok()).ok_or(malformed)
    })
}
