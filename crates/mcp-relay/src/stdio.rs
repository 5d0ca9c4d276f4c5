//! A server in a child process, with one message on each line.

use std::{process::Stdio, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use meshling_carrier::{CarrierError, Outcome, redacted};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStderr, Command},
    sync::Mutex,
    time::timeout,
};
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::{Error, FramedTransport, MAX_MESSAGE};

/// How long a server gets to exit by itself once its input has ended.
const LAST_CALL: Duration = Duration::from_secs(2);
const MAX_LOG_LINE: usize = 64 * 1024;

/// With `secrets`, its stderr goes to the log, without them.
pub(crate) fn spawn(
    mut command: Command,
    secrets: Option<Vec<String>>,
) -> Result<FramedTransport, Error> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    if secrets.is_some() {
        command.stderr(Stdio::piped());
    }
    #[cfg(unix)]
    command.process_group(0);
    let mut child = command
        .spawn()
        .map_err(|error| Error::Initialize(format!("could not run {program}: {error}")))?;
    let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(Error::Closed)?;
    if let Some((secrets, stderr)) = secrets.zip(child.stderr.take()) {
        tokio::spawn(log(program, stderr, secrets));
    }

    let family = Family { leader: child.id(), child };
    let (stdin, child) = (Arc::new(Mutex::new(Some(stdin))), Arc::new(Mutex::new(family)));
    let send = move |frame: Option<Bytes>| {
        let (stdin, child) = (stdin.clone(), child.clone());
        async move {
            let Some(frame) = frame else {
                let leaving = async {
                    stdin.lock().await.take();
                    child.lock().await.child.wait().await
                };
                timeout(LAST_CALL, leaving).await.ok();
                return Ok(());
            };
            let mut stdin = stdin.lock().await;
            let written =
                stdin.as_mut().ok_or(Error::Closed)?.write_all(&[&frame[..], b"\n"].concat()).await;
            written
                .map_err(|error| Error::Interrupted(CarrierError::new(Outcome::MayHaveRun, error)))
        }
        .boxed()
    };
    // Many servers print a banner where only messages belong.
    let lines = FramedRead::new(stdout, LinesCodec::new_with_max_length(MAX_MESSAGE));
    let messages = lines
        .try_filter(|line| {
            std::future::ready(line.contains("\"jsonrpc\"") && line.starts_with('{'))
        })
        .map_ok(Bytes::from);
    let messages = messages.map_err(|error| {
        CarrierError::new(
            Outcome::MayHaveRun,
            format!("its output is not lines of at most {MAX_MESSAGE} bytes: {error}"),
        )
    });
    Ok(FramedTransport::from_halves(Arc::new(send), messages.boxed()))
}

/// A launcher such as `npx` leaves the server itself running when it alone is killed.
struct Family {
    child: Child,
    leader: Option<u32>,
}

impl Drop for Family {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(group) =
            self.leader.and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?))
        {
            rustix::process::kill_process_group(group, rustix::process::Signal::KILL).ok();
        }
    }
}

async fn log(program: String, mut stderr: ChildStderr, secrets: Vec<String>) {
    let mut lines = FramedRead::new(&mut stderr, LinesCodec::new_with_max_length(MAX_LOG_LINE));
    while let Some(Ok(line)) = lines.next().await {
        tracing::debug!(
            program,
            "{}",
            redacted(line, secrets.iter().flat_map(|secret| secret.lines()))
        );
    }
    // After a line that cannot be logged, the server must still not find its pipe closed.
    tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.ok();
}
