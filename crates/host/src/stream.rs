use std::{
    fmt, io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker, ready},
    time::Duration,
};

use libp2p_core::muxing::SubstreamBox;
use meshling_runtime::time::timeout;
use multistream_select::{Negotiated, NegotiationError};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::{OwnedSemaphorePermit, watch},
};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use crate::relay::Meter;

const LINGER: Duration = Duration::from_secs(5);
const MAX_DISCARDED: u64 = 8 * 1024 * 1024;

type Io = Compat<Negotiated<SubstreamBox>>;

/// One conversation on a connection. Dropping it without a shutdown resets it.
///
/// Opening does not wait for the peer to agree on the protocol. If it does not, the first read
/// fails with [`io::ErrorKind::Unsupported`].
pub struct Stream {
    io: Io,
    /// `Negotiated` panics if it is used again after a failed read.
    failure: Option<io::ErrorKind>,
    detects_resets: bool,
    /// The reader and the writer, while each waits on the sending side.
    waiting: [Option<Waker>; 2],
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
        timeout(LINGER, linger).await.ok();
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
            waiting: [None, None],
            meter,
            _in_use: Some(in_use),
            _slot: slot,
        }
    }

    fn broken(&self) -> io::Error {
        let cause = self.meter.as_ref().and_then(Meter::limit_reached);
        io::Error::new(
            io::ErrorKind::ConnectionReset,
            cause.unwrap_or_else(|| "the stream was reset, or its connection was lost".into()),
        )
    }

    /// yamux reads both endings alike, but only after a reset does it refuse an empty write.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_sending(Half::Reader, cx, |mut io, cx| {
            // With room in the queue, a write waits only for credit, which a reset one would not.
            ready!(io.as_mut().poll_flush(cx))?;
            match io.poll_write(cx, &[]) {
                Poll::Ready(written) => Poll::Ready(written.map(drop)),
                Poll::Pending => Poll::Ready(Ok(())),
            }
        })
    }

    /// yamux keeps one waker for the sending side. Where the two halves are in different tasks,
    /// it is given one that wakes both.
    fn poll_sending<T>(
        &mut self,
        half: Half,
        cx: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut Io>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let polled = match self.waiting[1 - half as usize].clone() {
            Some(other) => {
                let both = Arc::new(WakeBoth([other, cx.waker().clone()])).into();
                poll(self.io()?, &mut Context::from_waker(&both))
            }
            None => poll(self.io()?, cx),
        };
        self.waiting[half as usize] = polled.is_pending().then(|| cx.waker().clone());
        polled
    }

    fn io(&mut self) -> io::Result<Pin<&mut Io>> {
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
        if self.detects_resets && room > 0 && buffer.remaining() == room {
            if ready!(self.poll_end(cx)).is_err() {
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
        self.poll_sending(Half::Writer, cx, |io, cx| io.poll_write(cx, bytes))
            .map_err(|_| self.broken())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_sending(Half::Writer, cx, |io, cx| io.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.detects_resets = false;
        self.poll_sending(Half::Writer, cx, |io, cx| io.poll_shutdown(cx))
    }
}

#[derive(Clone, Copy)]
enum Half {
    Reader,
    Writer,
}

struct WakeBoth([Waker; 2]);

impl Wake for WakeBoth {
    fn wake(self: Arc<Self>) {
        self.0.iter().for_each(Waker::wake_by_ref);
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}
