//! Keeping the catalogue current. Each source and each group has a task of its own, so none waits
//! for another. They write to their source's state, and every change is published.

mod follow;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::join};
use meshling_mcp_relay::Handlers;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Failure, Source,
    catalog::Contents,
    compose::{Listings, Offering, Rules},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) deadline: Duration,
    pub(crate) poll: Duration,
}

impl Timing {
    pub(crate) const SHORTEST_POLL: Duration = Duration::from_millis(10);
    pub(crate) const LONGEST: Duration = Duration::from_hours(24);
}

impl Default for Timing {
    fn default() -> Self {
        Self { deadline: Duration::from_secs(10), poll: Duration::from_secs(10) }
    }
}

/// A request to look at a source, and at all of its groups, again.
#[derive(Clone, Copy)]
struct Round {
    number: u64,
    /// The one deadline, for the source and its groups together.
    until: Instant,
}

/// In place of a round's number: it is past its deadline, so no round waits for it.
const OVERDUE: u64 = u64::MAX;

pub(crate) struct Engine {
    pub(crate) sources: Vec<Followed>,
    pub(crate) rules: Arc<Rules>,
    pub(crate) timing: Timing,
    handlers: Handlers,
    pub(crate) published: watch::Sender<Published>,
    /// Ends the following of sources, which would open their sessions again.
    pub(crate) stopped: CancellationToken,
    dirty: Notify,
}

pub(crate) struct Followed {
    pub(crate) source: Arc<dyn Source>,
    /// Keeps its groups' keys from those of an earlier source of the same name.
    suffix: String,
    asked: watch::Sender<Round>,
    state: Mutex<SourceState>,
}

/// What is known of one source.
#[derive(Default)]
struct SourceState {
    /// The last round that it has finished.
    round: u64,
    failure: Option<Error>,
    groups: BTreeMap<Arc<str>, Slot>,
}

struct Slot {
    round: u64,
    offering: Offering,
}

#[derive(Clone, Default)]
pub(crate) struct Published {
    pub(crate) contents: Arc<Contents>,
    pub(crate) listings: Arc<Listings>,
    /// For each source, the last round that is wholly in here.
    rounds: Option<Vec<u64>>,
}

impl Published {
    /// Whether each source has answered once, or has missed its deadline.
    pub(crate) fn is_whole(&self) -> bool {
        self.listings.is_whole
    }

    /// The servers that have given no list of tools, and may have one called `name`.
    pub(crate) fn unlisted<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Offering> {
        let offerings = self.listings.offerings.iter();
        offerings.filter(move |server| server.tools.is_none() && server.live.group.may_list(name))
    }
}

impl Engine {
    pub(crate) fn start(
        sources: &[Arc<dyn Source>],
        rules: Arc<Rules>,
        timing: Timing,
        handlers: Handlers,
        stopped: CancellationToken,
    ) -> (Arc<Self>, JoinSet<()>) {
        let first = Round { number: 1, until: Instant::now() + timing.deadline };
        let follow = |(index, source): (usize, &Arc<dyn Source>)| {
            let namesakes =
                sources[..index].iter().filter(|earlier| earlier.name() == source.name()).count();
            let suffix = if namesakes == 0 { String::new() } else { format!("#{}", namesakes + 1) };
            Followed {
                source: source.clone(),
                suffix,
                asked: watch::Sender::new(first),
                state: Mutex::default(),
            }
        };
        let engine = Arc::new(Self {
            sources: sources.iter().enumerate().map(follow).collect(),
            rules,
            handlers,
            timing,
            published: watch::Sender::default(),
            stopped,
            dirty: Notify::new(),
        });
        let mut tasks = JoinSet::new();
        for index in 0..engine.sources.len() {
            // Now, so that no change is missed while the task waits to start.
            let changes = engine.sources[index].source.changes();
            let following = join(
                engine.clone().follow_source(index),
                engine.clone().follow_changes(index, changes),
            );
            tasks.spawn(engine.stopped.clone().run_until_cancelled_owned(following).map(drop));
        }
        tasks.spawn(engine.clone().publish());
        (engine, tasks)
    }

    /// Looks at one source again, and waits until the outcome has been published.
    pub(crate) async fn refresh(&self, index: usize) {
        let asked = self.ask_again(index);
        self.published_when(|published| {
            published.rounds.as_ref().is_some_and(|rounds| rounds[index] >= asked)
        })
        .await;
    }

    /// Has one source looked at again, and returns the number of that round.
    pub(crate) fn ask_again(&self, index: usize) -> u64 {
        let mut asked = 0;
        self.sources[index].asked.send_modify(|round| {
            asked = round.number + 1;
            *round = Round { number: asked, until: Instant::now() + self.timing.deadline };
        });
        asked
    }

    pub(crate) async fn published_when(
        &self,
        is_ready: impl FnMut(&Published) -> bool,
    ) -> Published {
        let mut published = self.published.subscribe();
        self.stopped
            .run_until_cancelled(async { published.wait_for(is_ready).await.map(drop) })
            .await;
        published.borrow().clone()
    }

    /// `change` says whether it has changed anything.
    fn write(&self, index: usize, change: impl FnOnce(&mut SourceState) -> bool) {
        if change(&mut self.sources[index].state.lock()) {
            self.dirty.notify_one();
        }
    }

    async fn publish(self: Arc<Self>) {
        loop {
            let (listings, rounds) = self.gather_listings();
            let contents = self.rules.compose(listings.clone()).await;
            let before = self.published.borrow().contents.clone();
            log_news(&before, &contents);
            let awaits_file = !contents.held.is_empty()
                || contents
                    .failures
                    .iter()
                    .any(|failure| matches!(failure.error, Error::Pins { .. }));
            self.published.send_replace(Published {
                contents,
                listings: listings.into(),
                rounds: Some(rounds),
            });
            if awaits_file {
                timeout(self.timing.poll, self.dirty.notified()).await.ok();
            } else {
                self.dirty.notified().await;
            }
        }
    }

    fn gather_listings(&self) -> (Listings, Vec<u64>) {
        let (mut listings, mut rounds) = (Listings::default(), Vec::new());
        listings.is_surveyed = true;
        for Followed { source, state, .. } in &self.sources {
            let state = state.lock();
            rounds.push(state.groups.values().map(|slot| slot.round).fold(state.round, u64::min));
            listings.offerings.extend(state.groups.values().map(|slot| slot.offering.clone()));
            listings.failures.extend(
                state.failure.clone().map(|error| Failure { source: source.name(), error }),
            );
            listings.is_surveyed &= state.round > 0;
            listings.has_empty_source |= state.failure.is_none() && state.groups.is_empty();
        }
        if self.rules.only.is_some() {
            // Two sources may each have a server of that name.
            let mut has_one = false;
            listings.offerings.retain(|one| {
                one.live.group.failure.is_some() || !std::mem::replace(&mut has_one, true)
            });
        }
        listings.is_whole = !rounds.contains(&0);
        (listings, rounds)
    }
}

fn log_news(before: &Contents, now: &Contents) {
    for Failure { source, error } in &now.failures {
        if !before.failures.iter().any(|known| known.source == *source) {
            tracing::warn!(source, %error, "a source of tools is failing");
        }
    }
    for entry in &now.held {
        if !before.held.iter().any(|known| known.name() == entry.name()) {
            tracing::warn!(
                tool = entry.name(),
                "a pinned tool has changed, and is held until it is approved"
            );
        }
    }
}
