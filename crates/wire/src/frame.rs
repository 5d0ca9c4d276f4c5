//! Frames: an unsigned varint length, then that many bytes.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::codec::{Decoder, Encoder};

/// The largest handshake, relay or directory frame.
pub const MAX_CONTROL_FRAME: usize = 64 * 1024;

/// Nine groups of seven bits: the longest length that libp2p allows.
const MAX_PREFIX: usize = 9;

/// Reads one protobuf message of at most [`MAX_CONTROL_FRAME`] bytes, and not a byte more, so
/// that another protocol can carry on from there.
pub async fn read<M: Message + Default>(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<M, FrameError> {
    read_up_to(MAX_CONTROL_FRAME, stream).await
}

/// Reads one protobuf message of at most `limit` bytes, and not a byte past it.
pub async fn read_up_to<M: Message + Default>(
    limit: usize,
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<M, FrameError> {
    let mut prefix = Vec::with_capacity(MAX_PREFIX);
    let length = loop {
        match stream.read_u8().await {
            Ok(byte) => prefix.push(byte),
            Err(error) if prefix.is_empty() && error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(FrameError::Closed);
            }
            Err(error) => return Err(error.into()),
        }
        if let Some((length, _)) = parse_prefix(&prefix, limit)? {
            break length;
        }
    };
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    M::decode(body.as_slice()).map_err(|error| FrameError::Malformed(error.to_string()))
}

/// Writes and flushes one protobuf message of at most [`MAX_CONTROL_FRAME`] bytes.
pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Message,
) -> Result<(), FrameError> {
    within(message.encoded_len() as u64, MAX_CONTROL_FRAME)?;
    stream.write_all(&message.encode_length_delimited_to_vec()).await?;
    Ok(stream.flush().await?)
}

/// Frames of opaque bytes, for a stream that carries many.
#[derive(Clone, Copy, Debug)]
pub struct Codec {
    limit: usize,
}

impl Codec {
    /// A codec that refuses frames over `limit` bytes, in both directions.
    pub fn new(limit: usize) -> Self {
        Self { limit }
    }
}

impl Decoder for Codec {
    type Item = Bytes;
    type Error = FrameError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, FrameError> {
        match parse_prefix(buffer, self.limit)? {
            Some((length, prefix)) if buffer.len() - prefix >= length => {
                buffer.advance(prefix);
                Ok(Some(buffer.split_to(length).freeze()))
            }
            _ => Ok(None),
        }
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, FrameError> {
        match self.decode(buffer)? {
            None if !buffer.is_empty() => Err(FrameError::Truncated),
            frame => Ok(frame),
        }
    }
}

impl Encoder<Bytes> for Codec {
    type Error = FrameError;

    fn encode(&mut self, frame: Bytes, buffer: &mut BytesMut) -> Result<(), FrameError> {
        within(frame.len() as u64, self.limit)?;
        prost::encoding::encode_varint(frame.len() as u64, buffer);
        buffer.extend_from_slice(&frame);
        Ok(())
    }
}

/// Why a frame could not be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// The stream ended where a frame would have begun.
    #[error("the peer closed the stream without answering")]
    Closed,
    /// The stream ended inside a frame.
    #[error("the stream ended in the middle of a frame")]
    Truncated,
    /// The frame is over the limit. Its body was not read.
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLarge {
        /// The length that the frame declares.
        length: u64,
        /// The most that is allowed.
        limit: usize,
    },
    /// The length or the body does not decode.
    #[error("a frame is malformed: {0}")]
    Malformed(String),
    /// The stream itself failed.
    #[error("{message}")]
    Io {
        /// The kind of failure.
        kind: io::ErrorKind,
        /// What the stream said.
        message: String,
    },
}

impl From<io::Error> for FrameError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            kind => Self::Io { kind, message: error.to_string() },
        }
    }
}

/// The frame's length and the prefix's own, once the whole prefix is there.
fn parse_prefix(bytes: &[u8], limit: usize) -> Result<Option<(usize, usize)>, FrameError> {
    match bytes.iter().take(MAX_PREFIX).position(|byte| byte & 0x80 == 0) {
        Some(last) => {
            let groups = bytes[..=last].iter().rev();
            let length = groups.fold(0, |length, byte| length << 7 | u64::from(byte & 0x7f));
            Ok(Some((within(length, limit)?, last + 1)))
        }
        None if bytes.len() < MAX_PREFIX => Ok(None),
        None => Err(FrameError::Malformed("its length does not end".into())),
    }
}

fn within(length: u64, limit: usize) -> Result<usize, FrameError> {
    usize::try_from(length)
        .ok()
        .filter(|&n| n <= limit)
        .ok_or(FrameError::TooLarge { length, limit })
}
