//! A QUIC connection in the shape of a muxer. libp2p-quic's own ends a dropped stream cleanly,
//! which would pass a cut body off as a whole one.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{AsyncRead, AsyncWrite, StreamExt, stream::BoxStream};
use libp2p_core::muxing::{StreamMuxer, StreamMuxerEvent};
use quinn::{Connection, ConnectionError, RecvStream, SendStream, VarInt};

type Halves = Result<(SendStream, RecvStream), ConnectionError>;

pub(super) struct Muxer {
    connection: Connection,
    inbound: BoxStream<'static, Halves>,
    outbound: BoxStream<'static, Halves>,
}

impl Muxer {
    pub(super) fn new(connection: Connection) -> Self {
        let inbound = futures::stream::unfold(connection.clone(), async |open| {
            Some((open.accept_bi().await, open))
        });
        let outbound = futures::stream::unfold(connection.clone(), async |open| {
            Some((open.open_bi().await, open))
        });
        Self { connection, inbound: inbound.boxed(), outbound: outbound.boxed() }
    }
}

impl StreamMuxer for Muxer {
    type Substream = Substream;
    type Error = ConnectionError;

    fn poll_inbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Substream, ConnectionError>> {
        self.inbound.poll_next_unpin(cx).map(Substream::new)
    }

    fn poll_outbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Substream, ConnectionError>> {
        self.outbound.poll_next_unpin(cx).map(Substream::new)
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), ConnectionError>> {
        self.connection.close(VarInt::from_u32(0), b"");
        Poll::Ready(Ok(()))
    }

    fn poll(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Result<StreamMuxerEvent, ConnectionError>> {
        Poll::Pending
    }
}

pub(super) struct Substream {
    send: SendStream,
    receive: RecvStream,
    is_finished: bool,
}

impl Substream {
    fn new(halves: Option<Halves>) -> Result<Self, ConnectionError> {
        let (send, receive) = halves.unwrap_or(Err(ConnectionError::LocallyClosed))?;
        Ok(Self { send, receive, is_finished: false })
    }
}

impl AsyncRead for Substream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        AsyncRead::poll_read(Pin::new(&mut self.receive), cx, buffer)
    }
}

impl AsyncWrite for Substream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // The probe for a reset. QUIC's reads have already told the two endings apart.
        if bytes.is_empty() {
            return Poll::Ready(Ok(0));
        }
        AsyncWrite::poll_write(Pin::new(&mut self.send), cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_finished = true;
        self.send.finish().ok();
        Poll::Ready(Ok(()))
    }
}

impl Drop for Substream {
    fn drop(&mut self) {
        if !self.is_finished {
            self.send.reset(VarInt::from_u32(0)).ok();
        }
    }
}
