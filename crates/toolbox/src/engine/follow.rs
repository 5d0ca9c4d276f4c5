//! The task of a source, and the task of a group.

use std::{
    collections::{HashMap, HashSet},
    future::pending,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryFutureExt, stream::BoxStream};
use meshling_carrier::{CarrierError, Outcome};
use meshling_mcp_relay as mcp;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, timeout_at},
};

use super::{Engine, Followed, OVERDUE, Round, Slot};
use crate::{
    Error, Group, Notice,
    compose::Offering,
    group::{Health, Kind, Listed, Live},
    names::Naming,
};

/// Many servers do not say when their tools change.
const RELIST: Duration = Duration::from_mins(1);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// Between two listings that a server, or a failed call, asks for.
const CALM: Duration = Duration::from_millis(100);

/// The tasks of one source's groups.
#[derive(Default)]
struct GroupTasks {
    tasks: JoinSet<()>,
    members: HashMap<Arc<str>, Member>,
}

struct Member {
    stamp: String,
    list: Option<Arc<str>>,
    task: AbortHandle,
}

impl Engine {
    pub(super) async fn follow_changes(
        self: Arc<Self>,
        index: usize,
        changes: BoxStream<'static, Notice>,
    ) {
        // Changes that pile up during one round share the next.
        let mut changes = changes.ready_chunks(1024);
        while let Some(_changes) = changes.next().await {
            self.refresh(index).await;
        }
    }

    pub(super) async fn follow_source(self: Arc<Self>, index: usize) {
        let (mut asked, mut running) =
            (self.sources[index].asked.subscribe(), GroupTasks::default());
        let (mut round, mut retry) = (*asked.borrow_and_update(), FIRST_RETRY);
        loop {
            let overdue = || {
                self.write(index, |state| {
                    (state.round, state.failure) =
                        (OVERDUE, Some(Error::Late(self.timing.deadline)));
                    true
                });
            };
            let failure = patiently(round.until, overdue, self.survey(index, round, &mut running))
                .await
                .err();
            let pause = self
                .timing
                .poll
                .min(backoff(&mut retry, failure.is_some()).unwrap_or(Duration::MAX));
            self.write(index, |state| {
                let is_news =
                    state.round != round.number || state.failure.is_some() || failure.is_some();
                (state.round, state.failure) = (round.number, failure);
                is_news
            });
            round = self.next_round(&mut asked, round, sleep(pause)).await;
        }
    }

    /// Starts a task for each new group, and stops those of the groups that have gone.
    async fn survey(
        self: &Arc<Self>,
        index: usize,
        round: Round,
        running: &mut GroupTasks,
    ) -> Result<(), Error> {
        let Followed { source, suffix, .. } = &self.sources[index];
        let (mut groups, mut seen, mut unknown, mut outcome) =
            (source.groups(), HashSet::new(), HashSet::new(), Ok(()));
        while let Some(group) = groups.next().await {
            match group {
                Ok(group) if !self.is_wanted(&group) => {}
                Ok(mut group) => {
                    group.key = format!("{}{suffix}", group.key).into();
                    if self.rules.only.is_some() {
                        group.naming = Naming::Own;
                    }
                    unknown.extend(group.stands_in_for.clone());
                    if seen.insert(group.key.clone()) {
                        self.start_group(index, round, running, group);
                    }
                }
                Err(error) => outcome = Err(error),
            }
        }
        let has_gone = |key: &Arc<str>, member: &mut Member| {
            outcome.is_ok()
                && !seen.contains(key)
                && member.list.as_ref().is_none_or(|list| !unknown.contains(list))
        };
        for (key, member) in running.members.extract_if(has_gone) {
            member.task.abort();
            self.write(index, |state| state.groups.remove(&key).is_some());
        }
        while running.tasks.try_join_next().is_some() {}
        outcome
    }

    fn is_wanted(&self, group: &Group) -> bool {
        let is_server = matches!(group.kind, Kind::Mcp(_));
        if let Some(name) = &self.rules.only {
            return group.failure.is_some() || (is_server && group.is_called(name));
        }
        !is_server || self.rules.only_for.as_ref().is_none_or(|name| group.may_list(name))
    }

    fn start_group(
        self: &Arc<Self>,
        index: usize,
        round: Round,
        running: &mut GroupTasks,
        group: Group,
    ) {
        if let Some(member) =
            running.members.get_mut(&group.key).filter(|member| member.stamp == group.stamp)
        {
            member.list = group.list;
            return;
        }
        // A server that is filtered out must not use the harness's model, or learn its roots.
        let is_left_out = matches!(group.kind, Kind::Mcp(_)) && !self.rules.may_admit(&group);
        let handlers = if is_left_out { mcp::Handlers::default() } else { self.handlers.clone() };
        let (key, stamp, list, live) = (
            group.key.clone(),
            group.stamp.clone(),
            group.list.clone(),
            Live::new(group, handlers),
        );
        self.write(index, |state| {
            let offering =
                Offering { live: live.clone(), tools: live.group.fixed_tools(), failure: None };
            // A group that is found in a later poll must not make the catalogue less than whole.
            let round = if state.round < round.number { state.round } else { round.number };
            state.groups.insert(key.clone(), Slot { round, offering }).is_some()
        });
        let task = running.tasks.spawn(self.clone().follow_group(index, round, live));
        running
            .members
            .insert(key, Member { stamp, list, task })
            .inspect(|replaced| replaced.task.abort());
    }

    async fn follow_group(self: Arc<Self>, index: usize, mut round: Round, live: Arc<Live>) {
        let (mut asked, mut retry) = (self.sources[index].asked.subscribe(), FIRST_RETRY);
        // What a late source finds still gets its chance to answer.
        if round.until <= Instant::now() {
            round.until = Instant::now() + self.timing.deadline;
        }
        loop {
            let overdue = || match live.is_busy() {
                true => self.record_busy(index, &live),
                false => {
                    self.record(index, &live, OVERDUE, Err(Error::Late(self.timing.deadline)), true)
                }
            };
            let (listed, notices) = match patiently(round.until, overdue, live.list(None)).await {
                Ok((tools, notices)) => (Ok(tools), notices),
                Err(error) => (Err(error), None),
            };
            let pause = backoff(&mut retry, listed.is_err());
            match listed {
                Err(Error::Mcp(mcp::Error::TimedOut { .. })) if live.is_busy() => {
                    self.record_busy(index, &live);
                }
                listed => {
                    self.record(index, &live, round.number, listed, round.until <= Instant::now())
                }
            }
            let reason = async {
                sleep(CALM).await;
                tokio::select! {
                    () = sleep(pause.unwrap_or(RELIST)) => {}
                    () = live.recheck.notified() => {}
                    () = noticed(notices) => {}
                }
            };
            round = self.next_round(&mut asked, round, reason).await;
        }
    }

    fn record(
        &self,
        index: usize,
        live: &Arc<Live>,
        round: u64,
        listed: Result<Arc<[Listed]>, Error>,
        is_late: bool,
    ) {
        *live.health.lock() = match &listed {
            Ok(_) => Health::Well,
            Err(error) if is_late || error.is_denial() => Health::Unavailable(error.clone()),
            Err(_) => Health::Failing,
        };
        self.edit_slot(index, live, |slot| {
            slot.round = round;
            slot.offering.failure = listed.as_ref().err().cloned();
            match listed {
                Ok(tools) => slot.offering.tools = Some(tools),
                Err(error) if error.is_denial() => slot.offering.tools = None,
                Err(_) => {}
            }
        });
    }

    /// A listing that waits behind a call is no failure, and nobody waits for it.
    fn record_busy(&self, index: usize, live: &Arc<Live>) {
        self.edit_slot(index, live, |slot| slot.round = OVERDUE);
    }

    fn edit_slot(&self, index: usize, live: &Arc<Live>, change: impl FnOnce(&mut Slot)) {
        self.write(index, |state| {
            let slot = state.groups.get_mut(&live.group.key);
            slot.filter(|slot| Arc::ptr_eq(&slot.offering.live, live)).map(change).is_some()
        });
    }

    /// The round that is asked for next, or else the last one again, for a `reason` of the task's own.
    async fn next_round(
        &self,
        asked: &mut watch::Receiver<Round>,
        last: Round,
        reason: impl Future<Output = ()>,
    ) -> Round {
        tokio::select! {
            Ok(round) = async { asked.wait_for(|round| round.number > last.number).await.map(|round| *round) } => round,
            () = reason => Round { until: Instant::now() + self.timing.deadline, ..last },
        }
    }
}

/// Calls `overdue` if `work` is not done in time, and lets it go on. If a panic ended the task,
/// every listing would wait for it.
async fn patiently<T>(
    until: Instant,
    overdue: impl FnOnce(),
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let panicked = |_| Err(CarrierError::new(Outcome::NeverSent, "it panicked").into());
    let mut work = pin!(AssertUnwindSafe(work).catch_unwind().unwrap_or_else(panicked));
    if let Ok(done) = timeout_at(until, &mut work).await {
        return done;
    }
    overdue();
    work.await
}

/// The pause before another try, if this one has failed.
fn backoff(next: &mut Duration, has_failed: bool) -> Option<Duration> {
    let pause = has_failed.then_some(*next);
    *next = pause.map_or(FIRST_RETRY, |pause| (pause * 2).min(LAST_RETRY));
    pause
}

async fn noticed(notices: Option<watch::Receiver<()>>) {
    if let Some(mut notices) = notices
        && notices.changed().await.is_ok()
    {
        return;
    }
    pending().await
}
