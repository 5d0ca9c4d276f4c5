//! Either transport of a client, as one type, so that rmcp's loop is compiled once.

use futures::future::Either;
use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};

use crate::{Error, FramedTransport, HttpTransport};

pub(crate) enum ClientTransport {
    Framed(FramedTransport),
    Http(HttpTransport),
}

impl Transport<RoleClient> for ClientTransport {
    type Error = Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        match self {
            Self::Framed(frames) => Either::Left(Transport::<RoleClient>::send(frames, message)),
            Self::Http(http) => Either::Right(http.send(message)),
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        match self {
            Self::Framed(frames) => Transport::<RoleClient>::receive(frames).await,
            Self::Http(http) => http.receive().await,
        }
    }

    async fn close(&mut self) -> Result<(), Error> {
        match self {
            Self::Framed(frames) => Transport::<RoleClient>::close(frames).await,
            Self::Http(http) => http.close().await,
        }
    }
}
