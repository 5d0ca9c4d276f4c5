//! Following a task from run to run, in this process or in any other.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::{StreamExt, stream, stream::BoxStream};
use meshling_runtime::time::sleep;
use tokio::sync::{
    broadcast::{self, error::RecvError},
    watch,
};

use super::{Running, Tasks};
use crate::{
    BoxError, Event, Task, TaskState, agent::fault::Fault, delivered::Delivered, store::Versioned,
};

const RETRY: Duration = Duration::from_millis(500);

/// One reader of a task's events.
struct Follower {
    tasks: Arc<Tasks>,
    id: String,
    queue: VecDeque<Event>,
    delivered: Delivered,
    /// The run in this process whose events are passed on as they come.
    local: Option<(Arc<Running>, broadcast::Receiver<Arc<Event>>)>,
    /// The task as it was last read from the store.
    read: Option<Versioned>,
    revisions: Option<watch::Receiver<u64>>,
}

impl Tasks {
    /// The task of a run that is about to begin, and then each change until it has settled.
    pub(crate) fn follow_run(
        self: &Arc<Self>,
        running: &Arc<Running>,
    ) -> BoxStream<'static, Event> {
        let (task, events) = running.subscribe();
        let mut follower = Follower::new(self, task);
        follower.local = Some((running.clone(), events));
        follower.into_stream()
    }

    /// A task as it stands, and then each change until it next settles.
    pub(crate) async fn follow(
        self: &Arc<Self>,
        id: &str,
        caller: Option<&str>,
    ) -> Result<BoxStream<'static, Event>, Fault> {
        let found = self.find(id, caller).await?;
        if found.stored.task.status.state.is_terminal() {
            return Err(Fault::unsupported("the task has ended"));
        }
        Ok(Follower::new(self, found.stored.task).into_stream())
    }

    /// The task once `running` is over, and whoever took it over has settled it.
    pub(crate) async fn settled(self: &Arc<Self>, running: &Running) -> Result<Task, Fault> {
        running.ended().await;
        running.mark_seen_to_end();
        self.settled_from(running.shown()).await
    }

    pub(super) async fn settled_from(self: &Arc<Self>, task: Task) -> Result<Task, Fault> {
        if task.status.state.is_settled() {
            return Ok(task);
        }
        let mut follower = Follower::new(self, task);
        loop {
            let task = &follower.next_revision().await.ok_or_else(Fault::no_such_task)?.stored.task;
            if task.status.state.is_settled() {
                return Ok(task.clone());
            }
        }
    }
}

impl Follower {
    fn new(tasks: &Arc<Tasks>, task: Task) -> Self {
        Self {
            tasks: tasks.clone(),
            id: task.id.clone(),
            queue: [Event::Task(task)].into(),
            delivered: Delivered::default(),
            local: None,
            read: None,
            revisions: None,
        }
    }

    fn into_stream(self) -> BoxStream<'static, Event> {
        let events = stream::unfold(Some(self), async |follower| {
            let mut follower = follower?;
            let event = follower.next().await?;
            follower.delivered.note(&event);
            // A task that was waiting already is followed through its next turn.
            let is_last = !matches!(event, Event::Task(_))
                && event.state().is_some_and(TaskState::is_settled);
            if let Some((running, _)) = follower.local.as_ref().filter(|_| is_last) {
                running.mark_seen_to_end();
            }
            Some((event, (!is_last).then_some(follower)))
        });
        events.boxed()
    }

    async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.queue.pop_front() {
                return Some(event);
            }
            match &mut self.local {
                Some((running, events)) => match events.recv().await {
                    Ok(event) => return Some(Arc::unwrap_or_clone(event)),
                    Err(RecvError::Lagged(_)) => {
                        let running = running.clone();
                        self.attach(running);
                    }
                    Err(RecvError::Closed) => self.local = None,
                },
                None => self.catch_up().await?,
            }
        }
    }

    fn attach(&mut self, running: Arc<Running>) {
        let (task, events) = running.subscribe();
        self.queue = self.delivered.missed(&task).into();
        self.local = Some((running, events));
        self.read = None;
        self.revisions = None;
    }

    async fn catch_up(&mut self) -> Option<()> {
        self.next_revision().await?;
        let Versioned { stored, revision, .. } = self.read.as_ref()?;
        let is_current = |running: &Arc<Running>| {
            stored.run.as_ref() == Some(&running.run) && running.shown_revision() >= *revision
        };
        match self.tasks.slots.get(&self.id).filter(is_current) {
            Some(running) => self.attach(running),
            None if stored.is_settled() && self.delivered.has_status(&stored.task.status) => {}
            None => self.queue = self.delivered.missed(&stored.task).into(),
        }
        Some(())
    }

    /// The task in the store: at once the first time, and after that when it has changed.
    async fn next_revision(&mut self) -> Option<&Versioned> {
        let revisions = self.revisions.get_or_insert_with(|| self.tasks.watchers.watch(&self.id));
        if let Some(read) = &self.read {
            loop {
                revisions.changed().await.ok()?;
                if *revisions.borrow_and_update() != read.revision {
                    break;
                }
            }
        }
        while let Err(error) = self.read_changes().await {
            tracing::debug!(%error, task = self.id, "could not read a task that is followed");
            self.tasks.stop.run_until_cancelled(sleep(RETRY)).await?;
        }
        self.read.as_ref()
    }

    async fn read_changes(&mut self) -> Result<(), BoxError> {
        let after = self.read.as_ref().map_or(0, |read| read.revision);
        let record = self.tasks.settings.store.read(&self.id, after).await?;
        let earlier = self.read.take().map(|read| read.stored);
        self.read = record.map(|record| Versioned::read(record, earlier)).transpose()?;
        Ok(())
    }
}
