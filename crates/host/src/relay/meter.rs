//! How much of a relay's limit a circuit has used. A relay cuts a circuit without warning, with
//! every stream on it, so new streams move to a new circuit well before that.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use meshling_runtime::time::Instant;
use meshling_wire::libp2p::Limit;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{Stream, transport::Pipe};

#[derive(Clone)]
pub(crate) struct Meter(Arc<Usage>);

struct Usage {
    limit: OnceLock<Limit>,
    opened: Instant,
    /// Both directions together, which is how the strictest relays count.
    bytes: AtomicU64,
    is_retired: AtomicBool,
}

impl Meter {
    pub(super) fn new() -> Self {
        Self(Arc::new(Usage {
            limit: OnceLock::new(),
            opened: Instant::now(),
            bytes: AtomicU64::new(0),
            is_retired: AtomicBool::new(false),
        }))
    }

    pub(super) fn watch(&self, stream: Stream, limit: Option<Limit>) -> Box<dyn Pipe> {
        self.0.limit.get_or_init(|| limit.unwrap_or_default());
        Box::new(Metered { stream, meter: self.clone() })
    }

    pub(crate) fn retire(&self) {
        self.0.is_retired.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_worn(&self) -> bool {
        self.0.is_retired.load(Ordering::Relaxed)
            || self.bytes_past(0.5).is_some()
            || self.time_past(0.75).is_some()
    }

    /// Explains a cut, if the limit does. The relay's own count is a little ahead of ours.
    pub(crate) fn limit_reached(&self) -> Option<String> {
        let limit = self.bytes_past(0.9).map(|bytes| format!("{bytes} bytes"));
        let limit = limit.or_else(|| Some(format!("{:?}", self.time_past(0.9)?)))?;
        Some(format!("the circuit ended at the relay's limit of {limit}"))
    }

    fn bytes_past(&self, share: f64) -> Option<u64> {
        let limit = self.0.limit.get()?.data();
        (limit > 0 && self.0.bytes.load(Ordering::Relaxed) as f64 >= limit as f64 * share)
            .then_some(limit)
    }

    fn time_past(&self, share: f64) -> Option<Duration> {
        let limit = Duration::from_secs(self.0.limit.get()?.duration().into());
        (!limit.is_zero() && self.0.opened.elapsed() >= limit.mul_f64(share)).then_some(limit)
    }

    fn count(&self, bytes: usize) {
        self.0.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

struct Metered {
    stream: Stream,
    meter: Meter,
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.meter.count(room - buffer.remaining());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes))?;
        self.meter.count(written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
