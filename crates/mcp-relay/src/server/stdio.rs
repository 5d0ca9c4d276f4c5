//! This process's stdin and stdout, polled by the runtime where they can be.
//!
//! tokio's own stdio hands each read and write to another thread, which takes longer than all the
//! rest of a small call. A harness gives us pipes, or with Node sockets, and those can be polled.

use tokio::io::{AsyncRead, AsyncWrite};

use super::Server;
use crate::FramedTransport;

impl Server {
    /// Answers on this process's stdin and stdout, until stdin ends. Requests in progress then have
    /// 5 s to finish.
    pub async fn serve_stdio(&self) {
        let mut stdio = Stdio::default();
        let (input, output) = stdio.streams();
        self.serve(FramedTransport::on_lines(input, output, self.message_limit)).await;
    }
}

type Input = Box<dyn AsyncRead + Send + Unpin>;
type Output = Box<dyn AsyncWrite + Send + Unpin>;

/// Makes the streams blocking again when it is dropped, for whoever uses them next.
#[derive(Default)]
struct Stdio {
    #[cfg(unix)]
    polled: Vec<std::os::fd::OwnedFd>,
}

#[cfg(not(unix))]
impl Stdio {
    fn streams(&mut self) -> (Input, Output) {
        (Box::new(tokio::io::stdin()), Box::new(tokio::io::stdout()))
    }
}

#[cfg(unix)]
mod unix {
    use std::{
        fs::File,
        io,
        os::{
            fd::{AsFd, BorrowedFd},
            unix::fs::{FileTypeExt, MetadataExt},
        },
    };

    use tokio::net::unix::pipe;

    use super::{Input, Output, Stdio};

    impl Stdio {
        pub(in crate::server) fn streams(&mut self) -> (Input, Output) {
            let input = self
                .unblock(io::stdin().as_fd())
                .and_then(|file| pipe::Receiver::from_file_unchecked(file).ok());
            let output = self
                .unblock(io::stdout().as_fd())
                .and_then(|file| pipe::Sender::from_file_unchecked(file).ok());
            (
                input.map_or_else(|| Box::new(tokio::io::stdin()) as _, |pipe| Box::new(pipe) as _),
                output
                    .map_or_else(|| Box::new(tokio::io::stdout()) as _, |pipe| Box::new(pipe) as _),
            )
        }

        /// `None` for a terminal or a file, and for a pipe that our logs are written to as well.
        fn unblock(&mut self, stream: BorrowedFd<'_>) -> Option<File> {
            let open = |stream: BorrowedFd<'_>| stream.try_clone_to_owned().ok().map(File::from);
            let file = open(stream)?;
            let about = file.metadata().ok()?;
            let stderr = open(io::stderr().as_fd()).and_then(|stderr| stderr.metadata().ok());
            let is_stderr = stderr
                .is_some_and(|other| (other.dev(), other.ino()) == (about.dev(), about.ino()));
            if is_stderr || !(about.file_type().is_fifo() || about.file_type().is_socket()) {
                return None;
            }
            self.polled.push(open(stream)?.into());
            rustix::io::ioctl_fionbio(stream, true).ok()?;
            Some(file)
        }
    }

    impl Drop for Stdio {
        fn drop(&mut self) {
            for stream in &self.polled {
                rustix::io::ioctl_fionbio(stream, false).ok();
            }
        }
    }
}
