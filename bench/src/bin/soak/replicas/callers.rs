//! Callers that send, stream, poll and answer questions, and check all that they are shown.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use meshling::{
    Mesh,
    a2a::{Client, Error, Message, Reply, Task, TaskState},
};
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use tokio::time::{sleep, timeout};

use super::replica::{SERVICE, STEP};

const LONGEST_TASK: Duration = Duration::from_secs(10);
const GLANCE: Duration = Duration::from_secs(1);

pub(super) struct Callers<'a> {
    mesh: &'a Mesh,
    agent: Client,
    name: &'static str,
    tally: Mutex<Tally>,
    providers: Mutex<Vec<Client>>,
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) completed: usize,
    /// Messages whose answer was lost before it named a task, so that they may have run.
    unknown: usize,
    /// Messages that every replica had turned away.
    pub(super) sent_again: usize,
    pub(super) turns: usize,
    /// Looks at a task through any replica.
    glances: usize,
}

impl<'a> Callers<'a> {
    pub(super) fn new(mesh: &'a Mesh, name: &'static str) -> Self {
        Self {
            mesh,
            agent: mesh.agent(SERVICE),
            name,
            tally: Mutex::default(),
            providers: Mutex::default(),
        }
    }

    /// Starts `count` tasks, evenly over `length`. Each one that an agent names must complete.
    pub(super) async fn call(self, count: usize, length: Duration) -> Result<Tally> {
        let tasks = (0..count).map(async |number| {
            sleep(length.mul_f64(number as f64 / count as f64)).await;
            Box::pin(self.converse(number)).await.with_context(|| format!("task {number}"))
        });
        tokio::select! {
            done = try_join_all(tasks) => drop(done?),
            () = self.keep_finding_providers() => {}
        }
        Ok(self.tally.into_inner())
    }

    async fn keep_finding_providers(&self) {
        let service = format!("a2a://{SERVICE}");
        loop {
            let found = self.mesh.discover(&service).await.unwrap_or_default();
            *self.providers.lock() =
                found.into_iter().map(|peer| self.mesh.agent_at(peer, &service)).collect();
            sleep(GLANCE * 3).await;
        }
    }

    async fn converse(&self, number: usize) -> Result<()> {
        let endings: &[_] = if number.is_multiple_of(4) { &["ask", "end"] } else { &["end"] };
        let most_steps = LONGEST_TASK.div_duration_f64(STEP) as usize / endings.len();
        let (mut reply, mut expected) = (None::<Reply>, String::new());
        for ending in endings {
            let steps = rand::random_range(0..=most_steps);
            let text = format!("{}-{number}-{ending} {steps} {ending}", self.name);
            let message = reply
                .as_ref()
                .map_or_else(|| text.as_str().into(), |asked| asked.follow_up(&*text));
            expected.extend((1..=steps).map(|step| format!("{step},")));
            let Some(answer) = self.take_turn(number, &message).await? else {
                self.tally.lock().unknown += 1;
                return Ok(());
            };
            let wanted =
                if *ending == "ask" { TaskState::InputRequired } else { TaskState::Completed };
            ensure!(answer.state() == wanted, "it is not {wanted:?}: {answer:?}");
            self.tally.lock().turns += 1;
            reply = Some(answer);
        }
        let text = reply.map(|reply| reply.text());
        ensure!(text == Some(expected + "end"), "its chunks are wrong: {text:?}");
        self.tally.lock().completed += 1;
        Ok(())
    }

    async fn take_turn(&self, number: usize, message: &Message) -> Result<Option<Reply>> {
        loop {
            let sent = match number % 3 {
                0 => self.agent.send(message.clone()).await,
                1 => self.stream(message.clone()).await,
                _ => self.agent.start(message.clone()).await,
            };
            match sent {
                Ok(Reply::Task(task)) if number % 3 == 2 => {
                    return Ok(Some(Reply::Task(self.watch(task).await?)));
                }
                Ok(reply) => return Ok(Some(reply)),
                Err(error @ Error::Unfinished { .. }) => bail!(error),
                Err(error) if error.may_have_run() => return Ok(None),
                Err(_) => self.tally.lock().sent_again += 1,
            }
            sleep(GLANCE).await;
        }
    }

    async fn stream(&self, message: Message) -> Result<Reply, Error> {
        let (mut events, mut reply) = (self.agent.stream(message).await?, None);
        while let Some(event) = events.next().await {
            reply = Some(event?.folded_into(reply));
        }
        reply.ok_or(Error::BadAnswer("the stream is empty".into()))
    }

    /// Waits for a task, and meanwhile and afterwards looks at it through any replica.
    async fn watch(&self, mut shown: Task) -> Result<Task> {
        let id = shown.id.clone();
        let mut waiting = std::pin::pin!(self.agent.wait(&id));
        let settled = loop {
            tokio::select! {
                settled = &mut waiting => break settled?,
                glanced = async { sleep(GLANCE).await; self.glance(&mut shown).await } => glanced?,
            }
        };
        // A glance may have been later than the wait's last poll, but not by a settled state.
        follows(&shown, &settled)?;
        self.glance(&mut settled.clone()).await?;
        Ok(settled)
    }

    async fn glance(&self, shown: &mut Task) -> Result<()> {
        let Some(replica) = self.providers.lock().choose(&mut rand::rng()).cloned() else {
            return Ok(());
        };
        match timeout(GLANCE, replica.get(&shown.id)).await {
            Ok(Ok(task)) => {
                follows(shown, &task)?;
                *shown = task;
                self.tally.lock().glances += 1;
            }
            Ok(Err(error @ Error::Rpc { code: -32001, .. })) => bail!(error),
            _ => {}
        }
        Ok(())
    }
}

/// Fails if `later` takes back a chunk, or a settled state, that `earlier` showed.
fn follows(earlier: &Task, later: &Task) -> Result<()> {
    let chunks =
        |task: &Task| task.artifacts.iter().map(|artifact| artifact.text()).collect::<String>();
    let keeps_state = !earlier.status.state.is_settled() || earlier.status == later.status;
    ensure!(
        keeps_state && chunks(later).starts_with(&chunks(earlier)),
        "{earlier:?} became {later:?}"
    );
    Ok(())
}
