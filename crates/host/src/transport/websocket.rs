//! A WebSocket's binary messages as one run of bytes.

use std::{future::ready, io};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{self, Message, protocol::WebSocketConfig},
};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use super::Pipe;
use crate::Error;

const MAX_MESSAGE: usize = 16 * 1024 * 1024;
const READ_BUFFER: usize = 32 * 1024;
const STEP: &str = "open the WebSocket";

pub(super) async fn connect(url: &str, pipe: impl Pipe + 'static) -> Result<Box<dyn Pipe>, Error> {
    let opened = tokio_tungstenite::client_async_with_config(url, pipe, Some(config())).await;
    Ok(as_bytes(opened.map_err(Error::failed(STEP))?.0))
}

pub(super) async fn accept(pipe: impl Pipe + 'static) -> Result<Box<dyn Pipe>, Error> {
    let opened = tokio_tungstenite::accept_async_with_config(pipe, Some(config())).await;
    Ok(as_bytes(opened.map_err(Error::failed(STEP))?))
}

fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .max_message_size(Some(MAX_MESSAGE))
        .max_frame_size(Some(MAX_MESSAGE))
}

fn as_bytes(socket: WebSocketStream<impl Pipe + 'static>) -> Box<dyn Pipe> {
    let chunks = socket
        .with(|chunk: Bytes| ready(Ok::<_, WriteError>(Message::Binary(chunk))))
        .filter_map(|message| {
            ready(match message {
                Ok(Message::Binary(chunk)) => Some(Ok(chunk)),
                Ok(_) => None,
                Err(error) => Some(Err(io::Error::other(error))),
            })
        });
    Box::new(SinkWriter::new(StreamReader::new(CopyToBytes::new(chunks))))
}

/// In place of `sink_map_err`, which panics at a second error.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct WriteError(#[from] tungstenite::Error);

impl From<WriteError> for io::Error {
    fn from(error: WriteError) -> Self {
        Self::other(error)
    }
}
