//! yamux flushes after every frame, which costs a TLS record and a system call each. This lets it
//! write all the frames that are ready first, and flush once. It also closes the connection in
//! yamux's place, since yamux's own way wakes no stream's reader.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use futures::{AsyncRead, AsyncWrite, io::BufWriter};
use libp2p_core::muxing::{StreamMuxer, StreamMuxerEvent, StreamMuxerExt};

const WRITE_BUFFER: usize = 64 * 1024;

/// Shared by a muxer and the pipe beneath it, which one task polls.
#[derive(Clone, Default)]
pub(super) struct Batch(Arc<Flags>);

#[derive(Default)]
struct Flags {
    is_collecting: AtomicBool,
    was_put_off: AtomicBool,
    /// A flush has begun and not ended. Putting it off again could starve it.
    is_flushing: AtomicBool,
    /// The last write could not go yet.
    is_blocked: AtomicBool,
    /// Everything has been written, and the next read closes the pipe.
    is_ending: AtomicBool,
}

impl Batch {
    pub(super) fn pipe<P: AsyncWrite>(&self, pipe: P) -> Pipe<P> {
        Pipe(BufWriter::with_capacity(WRITE_BUFFER, pipe), self.0.clone())
    }

    pub(super) fn muxer<M>(self, muxer: M) -> Muxer<M> {
        Muxer(muxer, self.0)
    }
}

pub(super) struct Pipe<P>(BufWriter<P>, Arc<Flags>);

impl<P: AsyncRead + AsyncWrite + Unpin> AsyncRead for Pipe<P> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.1.is_ending.load(Relaxed) {
            ready!(self.poll_close(cx))?;
            return Poll::Ready(Ok(0));
        }
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<P: AsyncWrite + Unpin> AsyncWrite for Pipe<P> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.0).poll_write(cx, bytes);
        self.1.is_blocked.store(written.is_pending(), Relaxed);
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self(pipe, flags) = &mut *self;
        if flags.is_collecting.load(Relaxed)
            && !flags.is_flushing.load(Relaxed)
            && !pipe.buffer().is_empty()
        {
            // No waker is needed, since the muxer polls again at once.
            flags.was_put_off.store(true, Relaxed);
            return Poll::Pending;
        }
        let flushed = Pin::new(pipe).poll_flush(cx);
        flags.is_flushing.store(flushed.is_pending(), Relaxed);
        flushed
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(cx)
    }
}

pub(super) struct Muxer<M>(M, Arc<Flags>);

impl<M: StreamMuxer + Unpin> StreamMuxer for Muxer<M> {
    type Substream = M::Substream;
    type Error = M::Error;

    /// This is what moves every stream's bytes.
    fn poll_inbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<M::Substream, M::Error>> {
        let Self(muxer, flags) = &mut *self;
        flags.is_collecting.store(true, Relaxed);
        let polled = muxer.poll_inbound_unpin(cx);
        flags.is_collecting.store(false, Relaxed);
        if polled.is_pending() && flags.was_put_off.swap(false, Relaxed) {
            muxer.poll_inbound_unpin(cx)
        } else {
            polled
        }
    }

    fn poll_outbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<M::Substream, M::Error>> {
        self.0.poll_outbound_unpin(cx)
    }

    /// Writes what is queued, and then shows yamux the end of the pipe, at which it ends every stream.
    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        loop {
            match self.as_mut().poll_inbound(cx) {
                Poll::Ready(Ok(late)) => drop(late),
                Poll::Ready(Err(_)) => return Poll::Ready(Ok(())),
                Poll::Pending => {
                    if self.1.is_blocked.load(Relaxed) || self.1.is_ending.swap(true, Relaxed) {
                        return Poll::Pending;
                    }
                }
            }
        }
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<StreamMuxerEvent, M::Error>> {
        self.0.poll_unpin(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures::{AsyncWriteExt, FutureExt};
    use libp2p_core::upgrade::OutboundConnectionUpgrade;
    use parking_lot::Mutex;

    use super::*;

    /// Keeps each write apart, and has nothing to read.
    #[derive(Clone, Default)]
    struct Socket(Arc<Mutex<Vec<Vec<u8>>>>);

    impl AsyncRead for Socket {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &mut [u8],
        ) -> Poll<io::Result<usize>> {
            Poll::Pending
        }
    }

    impl AsyncWrite for Socket {
        fn poll_write(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            self.0.lock().push(bytes.into());
            Poll::Ready(Ok(bytes.len()))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    #[tokio::test]
    async fn the_frames_that_are_ready_leave_in_one_write_and_need_no_second_poll() {
        let (batch, socket) = (Batch::default(), Socket::default());
        let yamux =
            libp2p_yamux::Config::default().upgrade_outbound(batch.pipe(socket.clone()), "");
        let mut muxer = batch.muxer(yamux.await.unwrap());
        let mut streams = Vec::new();
        for _ in 0..10 {
            let mut stream = poll_fn(|cx| muxer.poll_outbound_unpin(cx)).await.unwrap();
            stream.write_all(b"hello").await.unwrap();
            streams.push(stream);
        }

        assert!(poll_fn(|cx| muxer.poll_inbound_unpin(cx)).now_or_never().is_none());
        let greetings = |write: &Vec<u8>| write.windows(5).filter(|part| part == b"hello").count();
        assert_eq!(socket.0.lock().iter().map(greetings).collect::<Vec<_>>(), [10]);
    }
}
