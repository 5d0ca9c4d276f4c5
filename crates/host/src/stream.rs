use std::{
    fmt, io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use libp2p_core::muxing::SubstreamBox;
use multistream_select::{Negotiated, NegotiationError};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::{OwnedSemaphorePermit, watch},
};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use crate::relay::Meter;

const LINGER: Duration = Duration::from_secs(5);
const MAX_DISCARDED: u64 = 8 * 1024 * 1024;

/// One conversation on a connection. Dropping it without a shutdown resets it.
///
/// Opening does not wait for the peer to agree on the protocol. If it does not, the first read
/// fails with [`io::ErrorKind::Unsupported`].
pub struct Stream {
    io: Compat<Negotiated<SubstreamBox>>,
    /// `Negotiated` panics if it is used again after a failed read.
    failure: Option<io::ErrorKind>,
    detects_resets: bool,
    meter: Option<Meter>,
    _in_use: Option<watch::Receiver<()>>,
    _slot: OwnedSemaphorePermit,
}

impl Stream {
    /// Makes a reset or a lost connection an error, which otherwise reads as the end. It works
    /// until this side shuts down.
    #[must_use]
    pub fn detecting_resets(self) -> Self {
        Self { detects_resets: true, ..self }
    }

    /// Shuts down, then gives the peer a few seconds to do the same. Going at once can make some
    /// peers lose what was last written.
    pub async fn finish(mut self) {
        let linger = async {
            self.shutdown().await?;
            tokio::io::copy(&mut (&mut self).take(MAX_DISCARDED), &mut tokio::io::sink()).await
        };
        tokio::time::timeout(LINGER, linger).await.ok();
    }

    /// Lets a circuit that has been replaced close while this stream is still open.
    pub(crate) fn in_background(self) -> Self {
        Self { _in_use: None, ..self }
    }

    pub(crate) fn new(
        io: Negotiated<SubstreamBox>,
        meter: Option<Meter>,
        in_use: watch::Receiver<()>,
        slot: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            io: io.compat(),
            failure: None,
            detects_resets: false,
            meter,
            _in_use: Some(in_use),
            _slot: slot,
        }
    }

    fn broken(&self) -> io::Error {
        let cause = self.meter.as_ref().and_then(Meter::limit_reached);
        io::Error::new(
            io::ErrorKind::ConnectionReset,
            cause.unwrap_or_else(|| "the stream was reset".into()),
        )
    }

    fn io(&mut self) -> io::Result<Pin<&mut Compat<Negotiated<SubstreamBox>>>> {
        match self.failure {
            Some(kind) => Err(kind.into()),
            None => Ok(Pin::new(&mut self.io)),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        if let Err(mut error) = ready!(self.io()?.poll_read(cx, buffer)) {
            if error.get_ref().is_some_and(|cause| cause.is::<NegotiationError>()) {
                error = io::Error::new(
                    io::ErrorKind::Unsupported,
                    "the peer does not serve this protocol",
                );
            }
            self.failure = Some(error.kind());
            return Poll::Ready(Err(error));
        }
        // yamux reads both endings alike, but after a clean one it still takes an empty write.
        if self.detects_resets && room > 0 && buffer.remaining() == room {
            if ready!(self.io()?.poll_write(cx, &[])).is_err() {
                return Poll::Ready(Err(self.broken()));
            }
            self.detects_resets = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io()?.poll_write(cx, bytes).map_err(|_| self.broken())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io()?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.detects_resets = false;
        self.io()?.poll_shutdown(cx)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}
