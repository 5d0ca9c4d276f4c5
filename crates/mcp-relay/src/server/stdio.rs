//! This process's stdin and stdout as a transport.

use std::pin::Pin;

use futures::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::FramedWrite;

use crate::{
    Error, FramedTransport,
    framed::broken,
    lines::{self, Line, LineEncoder},
    transport::{Sender, SharedSink},
};

type Input = Pin<Box<dyn AsyncRead + Send>>;
type Output = Pin<Box<dyn AsyncWrite + Send>>;

pub(super) fn transport(limit: usize) -> FramedTransport {
    let input = polled::input().unwrap_or_else(|| Box::pin(tokio::io::stdin()));
    let output = polled::output().unwrap_or_else(|| Box::pin(tokio::io::stdout()));
    let sink = SharedSink::new(FramedWrite::new(output, LineEncoder), |error| {
        Error::Interrupted(broken(error))
    });
    let is_blank =
        |line: &Line| matches!(line, Line::Whole(bytes) if bytes.trim_ascii().is_empty());
    let messages = lines::read(input, limit).flat_map(move |line| {
        stream::iter(if is_blank(&line) { Vec::new() } else { line.into_messages() })
    });
    FramedTransport::from_halves(Sender::new(sink, limit), messages.map(Ok).boxed())
}

/// tokio's stdio hands each read and write to another thread, which takes longer than all the rest
/// of a small call. A harness gives us pipes, or Node's sockets, and the runtime can poll those.
#[cfg(unix)]
mod polled {
    use std::{
        io,
        os::fd::{AsFd, BorrowedFd},
    };

    use tokio::net::{UnixStream, unix::pipe};

    use super::{Input, Output};

    pub(super) fn input() -> Option<Input> {
        let stdin = io::stdin();
        match pipe::Receiver::from_owned_fd(stdin.as_fd().try_clone_to_owned().ok()?) {
            Ok(pipe) => Some(Box::pin(pipe)),
            Err(_) => Some(Box::pin(socket(stdin.as_fd())?)),
        }
    }

    pub(super) fn output() -> Option<Output> {
        let stdout = io::stdout();
        match pipe::Sender::from_owned_fd(stdout.as_fd().try_clone_to_owned().ok()?) {
            Ok(pipe) => Some(Box::pin(pipe)),
            Err(_) => Some(Box::pin(socket(stdout.as_fd())?)),
        }
    }

    fn socket(descriptor: BorrowedFd<'_>) -> Option<UnixStream> {
        let socket = std::os::unix::net::UnixStream::from(descriptor.try_clone_to_owned().ok()?);
        socket.local_addr().ok()?;
        socket.set_nonblocking(true).ok()?;
        UnixStream::from_std(socket).ok()
    }
}

#[cfg(not(unix))]
mod polled {
    pub(super) fn input() -> Option<super::Input> {
        None
    }

    pub(super) fn output() -> Option<super::Output> {
        None
    }
}
