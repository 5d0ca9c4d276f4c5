mod typed;

use std::fmt;

use bytes::Bytes;
use futures::{Sink, Stream, StreamExt, TryStreamExt, stream};
use meshling_carrier::{BoxError, CarrierError, Outcome};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
};
use tokio_util::codec::FramedWrite;

pub(crate) use self::typed::{from_typed, to_typed};
use crate::{
    Error,
    lines::{self, LineEncoder},
    message::read_frame,
    transport::{Incoming, Sender, SharedSink},
};

/// The largest MCP message, in bytes, unless another limit is set.
pub const MAX_MESSAGE: usize = 8 * 1024 * 1024;

/// A transport on which each frame is one JSON-RPC message. rmcp can use it too.
pub struct FramedTransport {
    pub(crate) sender: Sender,
    pub(crate) incoming: Incoming,
    /// Each of rmcp's messages that has not been written yet holds a receiver.
    unwritten: watch::Sender<()>,
}

impl FramedTransport {
    /// Sends and receives on `frames`, which should refuse any over the limit for a message.
    pub fn new<E>(
        frames: impl Sink<Bytes, Error = E> + Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> Self
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let (outgoing, incoming) = frames.split();
        let sink = SharedSink::new(outgoing, |error| Error::Interrupted(broken(error)));
        let messages = incoming.map_ok(|frame| stream::iter(read_frame(frame.into())).map(Ok));
        let messages = messages.map_err(broken).try_flatten();
        Self::from_halves(Sender::new(sink, MAX_MESSAGE), messages.boxed())
    }

    /// One message to a line, of up to `limit` bytes, as on stdio. No line ends it, whatever is in it.
    pub fn on_lines(
        input: impl AsyncRead + Send + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
        limit: usize,
    ) -> Self {
        let output = FramedWrite::new(output, LineEncoder);
        let sink = SharedSink::new(output, |error| Error::Interrupted(broken(error)));
        let messages =
            lines::read(input, limit).flat_map(|line| stream::iter(line.into_messages()));
        Self::from_halves(Sender::new(sink, limit), messages.map(Ok).boxed())
    }

    /// Sends messages of up to `bytes`, instead of [`MAX_MESSAGE`].
    #[must_use]
    pub fn with_message_limit(mut self, bytes: usize) -> Self {
        self.sender.limit = bytes;
        self
    }

    pub(crate) fn from_halves(sender: Sender, incoming: Incoming) -> Self {
        Self { sender, incoming, unwritten: watch::Sender::new(()) }
    }
}

fn broken(error: impl Into<BoxError>) -> CarrierError {
    CarrierError::new(Outcome::MayHaveRun, error)
}

impl fmt::Debug for FramedTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FramedTransport").finish_non_exhaustive()
    }
}
