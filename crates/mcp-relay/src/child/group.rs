//! A child and all that it starts. A launcher such as `npx` leaves the server itself running when it
//! alone is stopped.

use std::io;
#[cfg(unix)]
use std::time::Duration;

#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};

/// Between SIGTERM and SIGKILL.
#[cfg(unix)]
const TERM_GRACE: Duration = Duration::from_secs(2);

/// Whatever is left of it is killed when it is dropped.
pub(super) struct ProcessGroup {
    pub(super) leader: Child,
    #[cfg(unix)]
    id: Option<Pid>,
    /// Closing it ends every process in it, also when this one is killed.
    #[cfg(windows)]
    _job: Option<win32job::Job>,
}

impl ProcessGroup {
    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        #[cfg(unix)]
        command.process_group(0);
        let leader = command.kill_on_drop(true).spawn()?;
        Ok(Self {
            #[cfg(unix)]
            id: leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)),
            #[cfg(windows)]
            _job: job_for(&leader),
            leader,
        })
    }

    /// Asks every process to end, and kills those that have not in time.
    pub(super) async fn terminate(mut self) {
        #[cfg(unix)]
        if let Some(id) = self.id {
            // A stopped process acts on no signal until it runs again.
            for signal in [Signal::TERM, Signal::CONT] {
                kill_process_group(id, signal).ok();
            }
            let ending = async {
                self.leader.wait().await.ok();
                // The others are not our children, so they cannot be waited for.
                while test_kill_process_group(id).is_ok() {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            };
            if tokio::time::timeout(TERM_GRACE, ending).await.is_ok() {
                self.id = None;
            }
        }
        self.leader.start_kill().ok();
    }
}

/// A process that the leader has started before this escapes, but no launcher is so quick.
#[cfg(windows)]
fn job_for(leader: &Child) -> Option<win32job::Job> {
    let handle = leader.raw_handle()?;
    let mut limits = win32job::ExtendedLimitInfo::new();
    let job = win32job::Job::create_with_limit_info(limits.limit_kill_on_job_close())
        .and_then(|job| job.assign_process(handle as isize).map(|()| job));
    job.inspect_err(|error| tracing::warn!(%error, "what a server starts may outlive it")).ok()
}

#[cfg(unix)]
impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            kill_process_group(id, Signal::KILL).ok();
        }
    }
}
