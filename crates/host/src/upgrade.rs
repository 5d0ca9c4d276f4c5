//! From a byte pipe to an authenticated, multiplexed connection: TLS or Noise, then yamux.

mod batch;
#[cfg_attr(not(target_family = "wasm"), path = "upgrade/tls.rs")]
#[cfg_attr(target_family = "wasm", path = "upgrade/no_tls.rs")]
mod tls;

use std::sync::Arc;

use futures::{AsyncRead, AsyncWrite, future::Either};
use libp2p_core::{
    muxing::StreamMuxerBox,
    upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade},
};
use libp2p_identity::Keypair;
use meshling_identity::PeerId;
use multistream_select::{Negotiated, Version, dialer_select_proto, listener_select_proto};
use tokio_util::compat::TokioAsyncReadCompatExt;

use self::{batch::Batch, tls::Tls};
use crate::{Error, Options, address, connection::MAX_STREAMS, liveness::Traffic, transport::Pipe};

const NOISE: &str = "/noise";
const SECURING: &str = "secure the connection";
const YAMUX: &str = "/yamux/1.0.0";

/// What yamux allows all the windows of one connection. libp2p has no setting for it.
const YAMUX_WINDOWS: usize = 1024 * 1024 * 1024;
/// What those windows may grow by in all. It is two round trips of 160 MB/s at 200 ms.
const WINDOW_GROWTH: usize = 64 * 1024 * 1024;
/// yamux sets a first window aside for each stream that it allows, and lets windows grow by what
/// is left.
const STREAMS_BESIDE_GROWTH: usize =
    (YAMUX_WINDOWS - WINDOW_GROWTH) / yamux::DEFAULT_CREDIT as usize;
const PING_STREAMS: usize = 32;

/// A connection whose peer has proved who it is.
pub(crate) struct Upgraded {
    pub(crate) peer: PeerId,
    pub(crate) muxer: StreamMuxerBox,
    /// `None` for a transport that notices silence by itself.
    pub(crate) traffic: Option<Arc<Traffic>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Dialer,
    Listener,
}

pub(crate) struct Upgrader {
    tls: Tls,
    noise: libp2p_noise::Config,
    offered: &'static [&'static str],
    /// One stream past this closes the whole connection, so it is above both sides' limits together.
    yamux_max_streams: usize,
}

impl Upgrader {
    pub(crate) fn new(keypair: &Keypair, options: &Options) -> Result<Self, Error> {
        Ok(Self {
            tls: Tls::new(keypair)?,
            noise: libp2p_noise::Config::new(keypair).map_err(Error::failed("make a Noise key"))?,
            offered: if options.noise_only { &[NOISE] } else { tls::OFFERED },
            yamux_max_streams: STREAMS_BESIDE_GROWTH
                .max(options.max_outbound() + MAX_STREAMS + PING_STREAMS),
        })
    }

    pub(crate) async fn upgrade(&self, pipe: Box<dyn Pipe>, side: Side) -> Result<Upgraded, Error> {
        let (security, pipe) = select(pipe.compat(), self.offered, side).await?;
        let (peer, secured) = if security != NOISE {
            let (peer, secured) = self.tls.secure(pipe, side).await?;
            (peer, Either::Left(secured))
        } else {
            let handshake = match side {
                Side::Dialer => self.noise.clone().upgrade_outbound(pipe, NOISE),
                Side::Listener => self.noise.clone().upgrade_inbound(pipe, NOISE),
            };
            let (peer, secured) = handshake.await.map_err(Error::failed(SECURING))?;
            (peer, Either::Right(secured))
        };

        let (_, secured) = select(secured, &[YAMUX], side).await?;
        let traffic = Arc::<Traffic>::default();
        let batch = Batch::default();
        let buffered = batch.pipe(traffic.watch(secured));
        let mut yamux = libp2p_yamux::Config::default();
        yamux.set_max_num_streams(self.yamux_max_streams);
        let muxer = match side {
            Side::Dialer => yamux.upgrade_outbound(buffered, YAMUX).await,
            Side::Listener => yamux.upgrade_inbound(buffered, YAMUX).await,
        };
        Ok(Upgraded {
            peer: address::from_libp2p(peer),
            muxer: StreamMuxerBox::new(batch.muxer(muxer.map_err(Error::failed("start yamux"))?)),
            traffic: Some(traffic),
        })
    }
}

async fn select<P: AsyncRead + AsyncWrite + Unpin>(
    pipe: P,
    offered: &[&str],
    side: Side,
) -> Result<(String, Negotiated<P>), Error> {
    // Owned, because an iterator of references keeps this future from being `Send`.
    let offered: Vec<String> = offered.iter().map(ToString::to_string).collect();
    let selected = match side {
        Side::Dialer => dialer_select_proto(pipe, offered, Version::V1).await,
        Side::Listener => listener_select_proto(pipe, offered).await,
    };
    selected.map_err(Error::failed("agree on a protocol"))
}
