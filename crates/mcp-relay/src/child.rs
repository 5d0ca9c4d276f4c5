//! A server in a child process, from its start to its end.

mod group;
mod log;
mod restarts;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, LazyLock, atomic::AtomicBool},
    time::Duration,
};

use futures::{FutureExt, SinkExt, StreamExt, future::BoxFuture, stream};
use meshling_carrier::{CarrierError, Outcome};
use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStdin, ChildStdout, Command},
    sync::SetOnce,
    time::{sleep, timeout},
};
use tokio_util::{codec::FramedWrite, sync::CancellationToken, task::TaskTracker};

pub use self::restarts::Restarts;
use self::{group::ProcessGroup, log::Log};
use crate::{
    Error, FramedTransport,
    lines::{self, LineEncoder},
    message::Message,
    transport::{Incoming, Outgoing, Sender, SharedSink},
};

/// How long a server gets to exit by itself once its input has ended.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// Between a server's exit and the end of its output, in whichever order they are seen.
const LAST_OUTPUT: Duration = Duration::from_millis(250);

static SUPERVISORS: LazyLock<Mutex<Supervisors>> = LazyLock::new(Mutex::default);

/// The tasks that own this process's children.
#[derive(Default)]
struct Supervisors {
    tasks: TaskTracker,
    stop: CancellationToken,
}

/// Stops every child server of this process, and waits until they have gone, which takes up to 4 s.
///
/// A session that is dropped stops its child in the background. Call this before the process
/// exits, or such a child is killed without warning or left running.
pub async fn stop_children() {
    let Supervisors { tasks, stop } = std::mem::take(&mut *SUPERVISORS.lock());
    stop.cancel();
    tasks.close();
    tasks.wait().await;
}

/// The program to start for a server's command, given its `PATH` and its folder. Windows itself finds
/// only an `.exe`, so there `npx` becomes the path of `npx.cmd`, by `PATHEXT`. Elsewhere it is `name`.
#[cfg_attr(not(windows), allow(unused_variables))]
pub fn find_program(name: &OsStr, path: Option<&str>, folder: &Path) -> PathBuf {
    #[cfg(windows)]
    if let Ok(found) = which::which_in(name, path, folder) {
        return found;
    }
    name.into()
}

struct Child {
    stdin: SharedSink<FramedWrite<ChildStdin, LineEncoder>>,
    log: Arc<Log>,
    /// How its process ended.
    exit: SetOnce<String>,
    stop: CancellationToken,
    stopped: CancellationToken,
}

/// With `secrets`, its stderr goes to the log, without them.
pub(crate) fn spawn(
    mut command: Command,
    secrets: Option<Vec<String>>,
    message_limit: usize,
) -> Result<(FramedTransport, Arc<Log>), Error> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    if secrets.is_some() {
        command.stderr(Stdio::piped());
    }
    let mut group = ProcessGroup::spawn(command)
        .map_err(|error| Error::Initialize(format!("could not run {program}: {error}")))?;
    let leader = &mut group.leader;
    let (stdin, stdout) = leader.stdin.take().zip(leader.stdout.take()).ok_or(Error::Closed)?;
    let log = Log::start(program, secrets.unwrap_or_default(), leader.stderr.take());

    // A write fails only if nobody reads the pipe, so its line has not been read whole.
    let stdin = SharedSink::new(FramedWrite::new(stdin, LineEncoder), |_| Error::Closed);
    let supervisors = SUPERVISORS.lock();
    let child = Arc::new(Child {
        stdin,
        log: log.clone(),
        exit: SetOnce::new(),
        stop: supervisors.stop.child_token(),
        stopped: CancellationToken::new(),
    });
    supervisors.tasks.spawn(child.clone().supervise(group));
    let incoming = child.clone().messages(stdout, message_limit);
    Ok((FramedTransport::from_halves(Sender::new(Handle(child), message_limit), incoming), log))
}

impl Child {
    async fn supervise(self: Arc<Self>, mut group: ProcessGroup) {
        let _stopped = self.stopped.drop_guard_ref();
        if let Some(status) = self.stop.run_until_cancelled(group.leader.wait()).await {
            // A launcher may exit and leave the server running.
            if status.as_ref().is_ok_and(|status| status.success()) && self.is_reading().await {
                self.stop.cancelled().await;
            }
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            self.exit.set(format!("its process ended ({status})")).ok();
        }
        // One that is still starting would not notice the end of its input, so it is not waited for.
        if self.log.has_spoken() {
            let leaving = async {
                self.stdin.close().await;
                group.leader.wait().await
            };
            timeout(EXIT_GRACE, leaving).await.ok();
        }
        group.terminate().await;
        self.exit.set("its process was stopped".into()).ok();
    }

    /// Whether any process still has its stdin open. A space before a message changes nothing.
    async fn is_reading(&self) -> bool {
        let probe = async {
            let mut stdin = self.stdin.sink.lock().await;
            let lines = stdin.as_mut()?;
            lines.flush().await.ok()?;
            lines.get_mut().write_all(b" ").await.ok()
        };
        timeout(EXIT_GRACE, probe).await.is_ok_and(|written| written.is_some())
    }

    /// Ends with the process, even if a helper that it started keeps its stdout open.
    fn messages(self: Arc<Self>, stdout: ChildStdout, limit: usize) -> Incoming {
        let lines = stream::unfold(
            (lines::read(stdout, limit).boxed(), self.clone()),
            async |(mut lines, child)| {
                let line = tokio::select! {
                    biased;
                    line = lines.next() => line?,
                    () = child.exit.wait().then(|_| sleep(LAST_OUTPUT)) => return None,
                };
                Some((stream::iter(child.log.messages_in(line)), (lines, child)))
            },
        );
        lines.flatten().map(Ok).chain(stream::once(self.cause_of_end()).map(Err)).boxed()
    }

    async fn cause_of_end(self: Arc<Self>) -> CarrierError {
        let exit = timeout(LAST_OUTPUT, self.exit.wait()).await;
        let exit = exit.map_or_else(|_| "its process closed its stdout".into(), String::clone);
        timeout(LAST_OUTPUT, self.log.ended()).await.ok();
        CarrierError::new(Outcome::MayHaveRun, self.log.with_last_words(exit))
    }
}

/// The transport's hold on the child, which is stopped when this is dropped.
struct Handle(Arc<Child>);

impl Outgoing for Handle {
    fn send<'a>(
        &'a self,
        message: &'a Message,
        has_left: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        self.0.stdin.send(message, has_left)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.0.stop.cancel();
        Box::pin(self.0.stopped.cancelled())
    }

    fn is_spent(&self) -> bool {
        self.0.exit.initialized()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}
