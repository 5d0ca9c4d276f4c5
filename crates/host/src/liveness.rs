//! Telling a silent connection from a busy one. A ping queues behind data, so its answer is not
//! waited for: any traffic is a sign of life, and a ping only provokes some.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::{AsyncRead, AsyncWrite, FutureExt, future::Fuse};
use meshling_runtime::time::{Instant, sleep};

use crate::Connection;

/// Silence is counted in checks, and not by the clock, so that a pause of this process is not
/// taken for the peer's.
const CHECKS_IN_LIMIT: u32 = 16;
const CHECKS_BEFORE_PING: u32 = 4;
const CHECKS_BEFORE_UNRESPONSIVE: u32 = 8;
const SHORTEST_CHECK: Duration = Duration::from_millis(10);
/// A write that was held up for this long was waiting for the other side, and not for our own queues.
const LONG_WAIT: Duration = Duration::from_millis(100);

/// What has happened on a connection since the last check.
#[derive(Default)]
pub(crate) struct Traffic {
    has_heard: AtomicBool,
    has_written: AtomicBool,
}

impl Traffic {
    pub(crate) fn watch<P>(self: &Arc<Self>, pipe: P) -> Watched<P> {
        Watched { pipe, traffic: self.clone(), blocked_since: None }
    }
}

/// Returns once the peer has been silent for about `limit`.
pub(crate) async fn silence(connection: &Connection, traffic: &Traffic, limit: Duration) {
    let period = (limit / CHECKS_IN_LIMIT).max(SHORTEST_CHECK);
    let (mut unheard, mut unwritten) = (0, 0);
    let mut ping = Fuse::terminated();
    // Traffic may have stopped just after a check, which makes one more period.
    while unheard + 1 < CHECKS_IN_LIMIT {
        tokio::select! {
            () = sleep(period) => {}
            _ = &mut ping => continue,
        }
        // A circuit that nobody uses is not worth any traffic.
        let is_unused = connection.is_relayed() && connection.is_idle() && unheard == 0;
        unheard = if traffic.has_heard.swap(false, Relaxed) || is_unused { 0 } else { unheard + 1 };
        unwritten =
            if traffic.has_written.swap(false, Relaxed) || is_unused { 0 } else { unwritten + 1 };
        connection.set_unresponsive(unheard >= CHECKS_BEFORE_UNRESPONSIVE);
        // A peer that only sends, and whose own ping is stuck behind that, needs a sign from us.
        if unheard == CHECKS_BEFORE_PING || (unheard == 0 && unwritten >= CHECKS_BEFORE_PING) {
            ping = Box::pin(connection.is_alive(limit)).fuse();
        }
    }
}

/// A pipe that notes its [`Traffic`].
pub(crate) struct Watched<P> {
    pipe: P,
    traffic: Arc<Traffic>,
    blocked_since: Option<Instant>,
}

impl<P> Watched<P> {
    /// Room to write again shows that the other side has taken what came before.
    fn note_progress<T>(&mut self, polled: Poll<T>) -> Poll<T> {
        if polled.is_pending() {
            self.blocked_since.get_or_insert_with(Instant::now);
        } else if self.blocked_since.take().is_some_and(|since| since.elapsed() >= LONG_WAIT) {
            self.traffic.has_heard.store(true, Relaxed);
        }
        polled
    }
}

impl<P: AsyncRead + Unpin> AsyncRead for Watched<P> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let read = Pin::new(&mut self.pipe).poll_read(cx, buffer);
        if read.is_ready() {
            self.traffic.has_heard.store(true, Relaxed);
        }
        read
    }
}

impl<P: AsyncWrite + Unpin> AsyncWrite for Watched<P> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.traffic.has_written.store(true, Relaxed);
        let written = Pin::new(&mut self.pipe).poll_write(cx, bytes);
        self.note_progress(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.pipe).poll_flush(cx);
        self.note_progress(flushed)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_close(cx)
    }
}
