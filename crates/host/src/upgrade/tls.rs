//! libp2p's TLS, which is offered before Noise.

use futures::{AsyncRead, AsyncWrite};
use libp2p_core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade};
use libp2p_identity::{Keypair, PeerId};

use super::{NOISE, SECURING, Side};
use crate::Error;

const TLS: &str = "/tls/1.0.0";
pub(super) const OFFERED: &[&str] = &[TLS, NOISE];

pub(super) struct Tls(libp2p_tls::Config);

impl Tls {
    pub(super) fn new(keypair: &Keypair) -> Result<Self, Error> {
        libp2p_tls::Config::new(keypair).map(Self).map_err(Error::failed("make a TLS certificate"))
    }

    pub(super) async fn secure<P: AsyncRead + AsyncWrite + Send + Unpin + 'static>(
        &self,
        pipe: P,
        side: Side,
    ) -> Result<(PeerId, libp2p_tls::TlsStream<P>), Error> {
        let handshake = match side {
            Side::Dialer => self.0.clone().upgrade_outbound(pipe, TLS),
            Side::Listener => self.0.clone().upgrade_inbound(pipe, TLS),
        };
        handshake.await.map_err(Error::failed(SECURING))
    }
}
