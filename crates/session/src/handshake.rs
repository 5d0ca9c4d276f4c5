//! Showing a credential and being shown one, in both directions.

use std::{io, sync::Arc, time::Duration};

use meshling_authz::{Token, Verified};
use meshling_host::{Connection, Stream};
use meshling_identity::PeerId;
use meshling_wire::{
    frame::{self, FrameError},
    names::AUTH_PROTOCOL,
    pb::{AuthFrame, AuthResponse},
};

use crate::{Error, error::within, node::Node};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

impl Node {
    /// Runs the handshake, and verifies the peer's credential.
    pub(crate) async fn authenticate(&self, connection: &Connection) -> Result<Verified, Error> {
        let (peer, token) = (connection.peer(), self.handshake(connection).await?);
        self.trust.verify(token, peer).await.map_err(|denial| Error::Untrusted { peer, denial })
    }

    /// Runs the handshake, always with this member's own credential. The peer's is not verified.
    pub(crate) async fn handshake(&self, connection: &Connection) -> Result<Token, Error> {
        self.limiter.pace_handshake(connection.peer()).await;
        let (token, stream) = introduce(connection, AUTH_PROTOCOL, &self.own_token(), "").await?;
        self.host.spawn(stream.finish());
        Ok(token)
    }

    pub(crate) fn serve_handshakes(self: &Arc<Self>) {
        let node = self.clone();
        self.host.handle(AUTH_PROTOCOL, move |connection, stream| {
            node.clone().answer_handshake(connection.peer(), stream)
        });
    }

    /// This member's answer to a caller that it accepts.
    pub(crate) fn welcome(&self) -> AuthResponse {
        AuthResponse {
            success: true,
            error: String::new(),
            biscuit: self.own_token().as_bytes().into(),
        }
    }

    /// A refusal is a closed stream, and nothing more.
    async fn answer_handshake(self: Arc<Self>, peer: PeerId, mut stream: Stream) {
        if let Err(limit) = self.limiter.admit_handshake(peer) {
            self.metrics.refused_stream("limit", AUTH_PROTOCOL);
            return tracing::debug!(%peer, "refused a handshake: {limit}");
        }
        let Some(hello) = read_hello(peer, &mut stream).await else { return };
        match self.trust.verify(hello.biscuit.into(), peer).await {
            Ok(caller) => {
                self.trust.note_caller(&caller);
                frame::write(&mut stream, &self.welcome()).await.ok();
            }
            Err(denial) => {
                self.metrics.refused_stream("unauthenticated", AUTH_PROTOCOL);
                tracing::warn!(%peer, %denial, "refused a handshake");
            }
        }
        stream.finish().await;
    }
}

/// Opens a stream by showing `token`. Returns the credential that the peer shows in turn.
pub(crate) async fn introduce(
    connection: &Connection,
    protocol: &'static str,
    token: &Token,
    target: &str,
) -> Result<(Token, Stream), Error> {
    let peer = connection.peer();
    let refused = |reason: &str| Error::Refused { peer, reason: meshling_carrier::excerpt(reason) };
    let mut stream =
        within(HANDSHAKE_TIMEOUT, "open a stream", async { Ok(connection.open(protocol).await?) })
            .await?;
    let exchange = async {
        let hello = AuthFrame { biscuit: token.as_bytes().into(), target_service: target.into() };
        frame::write(&mut stream, &hello).await?;
        frame::read::<AuthResponse>(&mut stream).await
    };
    match within(HANDSHAKE_TIMEOUT, "exchange credentials", async { Ok(exchange.await) }).await? {
        Ok(answer) if answer.success => Ok((answer.biscuit.into(), stream)),
        Ok(answer) => Err(refused(&answer.error)),
        Err(FrameError::Io { kind: io::ErrorKind::Unsupported, .. }) => {
            Err(refused(&format!("it does not serve {protocol}")))
        }
        Err(_) if connection.is_closed() => Err(meshling_host::Error::Closed.into()),
        Err(FrameError::Closed | FrameError::Truncated | FrameError::Io { .. }) => Err(refused(
            "it did not accept this member's credential, which may be expired, banned or from another mesh",
        )),
        Err(cause) => Err(Error::Protocol { peer, cause }),
    }
}

pub(crate) async fn read_hello(peer: PeerId, stream: &mut Stream) -> Option<AuthFrame> {
    let hello = tokio::time::timeout(HANDSHAKE_TIMEOUT, frame::read(stream)).await.ok()?;
    hello.inspect_err(|error| tracing::debug!(%peer, %error, "a caller sent no credential")).ok()
}
