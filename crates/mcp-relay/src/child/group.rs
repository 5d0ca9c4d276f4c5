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
}

impl ProcessGroup {
    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        #[cfg(unix)]
        command.process_group(0);
        let leader = command.kill_on_drop(true).spawn()?;
        Ok(Self {
            #[cfg(unix)]
            id: leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)),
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

#[cfg(unix)]
impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            kill_process_group(id, Signal::KILL).ok();
        }
    }
}
