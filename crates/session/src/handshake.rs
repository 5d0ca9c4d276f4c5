//! Showing a credential and being shown one, in both directions.

use std::{io, num::NonZeroUsize, sync::Arc, time::Duration};

use lru::LruCache;
use meshling_authz::{Token, Verified};
use meshling_host::{Connection, Host, Stream};
use meshling_identity::PeerId;
use meshling_runtime::time::timeout;
use meshling_wire::{
    frame::{self, FrameError},
    names::AUTH_PROTOCOL,
    pb::{AuthFrame, AuthResponse},
};
use parking_lot::Mutex;

use crate::{Error, error::within, limits::Limiter, metrics::Metrics, rate::Pacer, trust::Trust};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PACED_PEERS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub(crate) struct Handshakes {
    host: Host,
    trust: Arc<Trust>,
    pacers: Mutex<LruCache<PeerId, Arc<Pacer>>>,
}

impl Handshakes {
    pub(crate) fn new(host: Host, trust: Arc<Trust>) -> Self {
        Self { host, trust, pacers: Mutex::new(LruCache::sparse(PACED_PEERS)) }
    }

    /// Runs the handshake, and verifies the peer's credential.
    pub(crate) async fn authenticate(&self, connection: &Connection) -> Result<Verified, Error> {
        let peer = connection.peer();
        let token = self.exchange(connection).await?;
        self.trust.verify(token, peer).await.map_err(|denial| Error::untrusted(peer, denial))
    }

    /// Runs the handshake, always with this member's own credential. The peer's is not verified.
    pub(crate) async fn exchange(&self, connection: &Connection) -> Result<Token, Error> {
        let peer = connection.peer();
        let pacer =
            self.pacers.lock().get_or_insert(peer, || Pacer::of_handshakes().into()).clone();
        pacer.wait().await;
        match introduce(connection, AUTH_PROTOCOL, &self.trust.own_token(), "").await? {
            Reply::Welcome(token, stream) => {
                self.host.spawn(stream.finish());
                return Ok(token);
            }
            // Nobody has vouched for these words, and an error's text may be read by a model.
            Reply::Refusal(reason) => tracing::debug!(%peer, reason, "a handshake was refused"),
            Reply::HungUp => {}
        }
        let reason = "it did not accept this member's credential, which may be expired, banned or from another mesh";
        Err(Error::Refused { peer, reason: reason.into() })
    }

    pub(crate) fn serve(&self, limiter: Arc<Limiter>, metrics: Metrics) {
        let trust = self.trust.clone();
        self.host.handle(AUTH_PROTOCOL, move |connection, stream| {
            let admitted = limiter.admit_handshake(connection.peer());
            let (trust, metrics) = (trust.clone(), metrics.clone());
            async move {
                let peer = connection.peer();
                match admitted {
                    Ok(()) => answer(&trust, &metrics, peer, stream).await,
                    Err(limit) => {
                        metrics.refused_stream("limit", AUTH_PROTOCOL);
                        tracing::debug!(%peer, "refused a handshake: {limit}");
                    }
                }
            }
        });
    }
}

/// A refusal is a closed stream, and nothing more.
async fn answer(trust: &Trust, metrics: &Metrics, peer: PeerId, mut stream: Stream) {
    let Some(hello) = read_hello(peer, &mut stream).await else { return };
    match trust.verify_caller(hello.biscuit.into(), peer).await {
        Ok(caller) => {
            trust.note_caller(&caller);
            frame::write(&mut stream, &welcome(trust)).await.ok();
        }
        Err(denial) => {
            metrics.refused_stream("unauthenticated", AUTH_PROTOCOL);
            tracing::warn!(%peer, %denial, "refused a handshake");
        }
    }
    stream.finish().await;
}

/// This member's answer to a caller that it accepts.
pub(crate) fn welcome(trust: &Trust) -> AuthResponse {
    AuthResponse {
        success: true,
        error: String::new(),
        biscuit: trust.own_token().as_bytes().into(),
    }
}

/// What a peer does when it is shown a token.
pub(crate) enum Reply {
    /// It shows its own credential in turn.
    Welcome(Token, Box<Stream>),
    /// It says why not.
    Refusal(String),
    HungUp,
}

/// Opens a stream by showing `token`.
pub(crate) async fn introduce(
    connection: &Connection,
    protocol: &'static str,
    token: &Token,
    target: &str,
) -> Result<Reply, Error> {
    let peer = connection.peer();
    let mut stream =
        within(HANDSHAKE_TIMEOUT, "open a stream", async { Ok(connection.open(protocol).await?) })
            .await?;
    let exchange = async {
        let hello = AuthFrame { biscuit: token.as_bytes().into(), target_service: target.into() };
        frame::write(&mut stream, &hello).await?;
        frame::read::<AuthResponse>(&mut stream).await
    };
    match within(HANDSHAKE_TIMEOUT, "exchange credentials", async { Ok(exchange.await) }).await? {
        Ok(answer) if answer.success => Ok(Reply::Welcome(answer.biscuit.into(), stream.into())),
        Ok(answer) => Ok(Reply::Refusal(meshling_carrier::excerpt(&answer.error))),
        Err(FrameError::Io { kind: io::ErrorKind::Unsupported, .. }) => {
            Err(Error::Refused { peer, reason: format!("it does not serve {protocol}") })
        }
        Err(_) if connection.is_closed() => Err(meshling_host::Error::Closed.into()),
        Err(FrameError::Closed | FrameError::Truncated | FrameError::Io { .. }) => {
            Ok(Reply::HungUp)
        }
        Err(cause) => Err(Error::Protocol { peer, cause }),
    }
}

pub(crate) async fn read_hello(peer: PeerId, stream: &mut Stream) -> Option<AuthFrame> {
    let hello = timeout(HANDSHAKE_TIMEOUT, frame::read(stream)).await.ok()?;
    hello.inspect_err(|error| tracing::debug!(%peer, %error, "a caller sent no credential")).ok()
}
