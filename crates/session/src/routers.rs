//! Holding routers. [`plan`] decides what to do and when; this carries it out.

mod admission;
mod choice;
mod events;
mod go_away;
mod plan;

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

use meshling_carrier::urls::base_url;
use meshling_host::{Connection, Host, floodsub};
use meshling_identity::PeerId;
use meshling_runtime::{
    resumed,
    time::{Instant, sleep_until, timeout},
};
use meshling_wire::{names::EVENTS_TOPIC, pb};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::choice::Selection;
use self::{
    admission::Admission,
    plan::{Plan, Step},
};
use crate::{
    Error, Peer, RouterStatus, Tuning, error::Flights, handshake::Handshakes, status::StatusWriter,
    sync::Follower, trust::Trust, tuning::PING_PATIENCE,
};

const CONCURRENT_ADMISSIONS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// How long `join` waits for further routers once it holds one.
const JOIN_GRACE: Duration = Duration::from_secs(1);
const CATALOG_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Routers {
    host: Host,
    trust: Arc<Trust>,
    handshakes: Arc<Handshakes>,
    follower: Arc<Follower>,
    status: StatusWriter,
    selection: Selection,
    state: Mutex<State>,
    changed: watch::Sender<()>,
    held: watch::Sender<Vec<RouterStatus>>,
    admissions: Flights<PeerId, Connection>,
    planning: CancellationToken,
}

struct State {
    plan: Plan,
    /// Every router that the control plane lists, wanted or not.
    listed: Vec<Peer>,
    admitted: HashMap<PeerId, Admission>,
    failures: BTreeMap<PeerId, Error>,
    /// Where the routers that have one let callers in from outside.
    ingress_urls: Vec<(PeerId, String)>,
}

impl Routers {
    pub(crate) fn new(
        host: Host,
        trust: Arc<Trust>,
        handshakes: Arc<Handshakes>,
        follower: Arc<Follower>,
        status: StatusWriter,
        selection: Selection,
        tuning: &Tuning,
    ) -> Self {
        let plan = Plan::new(selection.count, tuning.redial_waits.clone());
        Self {
            host,
            trust,
            handshakes,
            follower,
            status,
            held: watch::Sender::default(),
            selection,
            state: Mutex::new(State {
                plan,
                listed: Vec::new(),
                admitted: HashMap::new(),
                failures: BTreeMap::new(),
                ingress_urls: Vec::new(),
            }),
            changed: watch::Sender::new(()),
            admissions: Flights::new(CONCURRENT_ADMISSIONS),
            planning: CancellationToken::new(),
        }
    }

    /// The open connections to routers that have admitted this member: those that answer first,
    /// and of those the held ones.
    pub(crate) fn connections(&self) -> Vec<Connection> {
        let state = self.state.lock();
        let mut open: Vec<_> =
            state.admitted.values().map(|admitted| admitted.connection.clone()).collect();
        open.retain(|connection| !connection.is_closed());
        open.sort_by_key(|connection| {
            (!connection.is_fit(), !state.plan.holds(connection.peer()), connection.peer())
        });
        open
    }

    /// Whether they are held without reservations, so that nobody can call this member.
    pub(crate) fn calls_only(&self) -> bool {
        self.selection.calls_only
    }

    pub(crate) fn watch_held(&self) -> watch::Receiver<Vec<RouterStatus>> {
        self.held.subscribe()
    }

    pub(crate) fn listed(&self) -> Vec<Peer> {
        self.state.lock().listed.clone()
    }

    /// A public ingress that a router announces, preferring the routers where we hold a reservation.
    pub(crate) fn ingress_url(&self) -> Option<String> {
        let state = self.state.lock();
        let best =
            state.ingress_urls.iter().min_by_key(|(router, url)| (!state.plan.holds(*router), url));
        best.map(|(_, url)| url.trim_end_matches('/').into())
    }

    /// Why there is no router.
    pub(crate) fn absence(&self) -> Error {
        Error::NoRouter(self.state.lock().failures.clone().into_iter().collect())
    }

    pub(crate) fn stop_planning(&self) {
        self.planning.cancel();
    }

    /// Adopts the control plane's list of routers, or else the addresses saved from an earlier one.
    pub(crate) fn adopt_catalog(&self) {
        // Borrowed to the end, so that an older list cannot be adopted after a newer one.
        let watching = self.follower.watch_info();
        let info = watching.borrow();
        let saved = self.trust.member().credential();
        let addresses = if info.router_addresses.is_empty() {
            saved.router_addresses()
        } else {
            &info.router_addresses
        };
        let mut listed = choice::listed(&info.routers, addresses);
        listed.retain(|candidate| self.trust.check_ban(candidate.peer.id).is_ok());
        let mut ranked = choice::ranked(&listed, &self.selection, rand::random);
        ranked.retain(|router| self.trust.check_ban(router.id).is_ok());
        let door = |router: &pb::RouterInfo| {
            Some((router.peer_id.parse().ok()?, base_url(&router.ingress_url)?.into()))
        };
        self.stage(|state| {
            state.failures.retain(|&failed, _| ranked.iter().any(|router| router.id == failed));
            state.plan.set_candidates(ranked);
            state.ingress_urls = info.routers.iter().filter_map(door).collect();
            state.listed = listed.into_iter().map(|candidate| candidate.peer).collect();
        });
        drop(info);
        self.status.publish();
    }

    /// Starts holding routers, and waits for the first. It fails once every one has been tried.
    pub(crate) async fn join(self: &Arc<Self>) -> Result<(), Error> {
        self.serve_events();
        self.serve_go_aways();
        let mut info = self.follower.watch_info();
        self.adopt_catalog();
        let routers = self.clone();
        self.host.spawn(async move {
            while info.changed().await.is_ok() {
                routers.adopt_catalog();
            }
        });
        self.host.spawn(self.clone().follow_plan());

        let is_idle = |state: &State| state.plan.is_idle(Instant::now());
        self.wait_for(|state| state.plan.holds_any() || is_idle(state)).await;
        timeout(JOIN_GRACE, self.wait_for(is_idle)).await.ok();
        let holds_any = self.state.lock().plan.holds_any();
        if holds_any { Ok(()) } else { Err(self.absence()) }
    }

    async fn wait_for(&self, is_reached: impl Fn(&State) -> bool) {
        let mut changed = self.changed.subscribe();
        while !is_reached(&self.state.lock()) {
            changed.changed().await.ok();
        }
    }

    async fn follow_plan(self: Arc<Self>) {
        let mut changed = self.changed.subscribe();
        while !self.planning.is_cancelled() {
            let (steps, wake_at) = self.state.lock().plan.poll(Instant::now());
            for step in steps {
                self.host.spawn(self.clone().take(step));
            }
            tokio::select! {
                _ = changed.changed() => {}
                () = sleep_until(wake_at) => {}
                () = resumed() => self.catch_up(),
            }
        }
    }

    /// After a sleep or a change of network, a failure is out of date, and a connection may be dead
    /// without having closed. A ping brings that to light.
    fn catch_up(&self) {
        self.state.lock().plan.retry_now(Instant::now());
        for connection in self.connections() {
            self.host.spawn(async move {
                connection.is_alive(PING_PATIENCE).await;
            });
        }
    }

    async fn take(self: Arc<Self>, step: Step) {
        match step {
            Step::PullCatalog => drop(self.follower.pull_info().await),
            Step::Join { router, is_retry } => {
                // A router that was restarted may be somewhere else now.
                if is_retry {
                    timeout(CATALOG_PATIENCE, self.follower.pull_info()).await.ok();
                    self.adopt_catalog();
                }
                self.hold(router).await;
            }
            Step::Renew(router) => {
                let Some(connection) = self.admitted(router) else { return };
                match self.reserve(&connection).await {
                    Ok(lifetime) => {
                        self.change(|state| state.plan.renewed(router, lifetime, Instant::now()))
                    }
                    Err(error) => {
                        tracing::warn!(%router, %error, "could not renew the reservation")
                    }
                }
            }
        }
    }

    /// Joins one router, and stays with it until its connection ends.
    async fn hold(&self, id: PeerId) {
        let joining = async {
            let router = self.state.lock().plan.candidate(id);
            let connection = self.admit(&router).await?;
            let subscription = floodsub::subscribe(&connection, EVENTS_TOPIC).await?;
            let lifetime = if self.selection.calls_only {
                None
            } else {
                Some(self.reserve(&connection).await?)
            };
            Ok::<_, Error>((connection, subscription, lifetime))
        };
        let (connection, _subscription, lifetime) = match joining.await {
            Ok(joined) => joined,
            Err(error) => {
                tracing::info!(router = %id, %error, "could not join a router");
                // The key may have rotated while no router was there to say so.
                if matches!(error, Error::Untrusted { .. } | Error::Refused { .. }) {
                    self.follower.ask_once_following();
                }
                return self.change(|state| {
                    state.failures.insert(id, error);
                    state.plan.failed(id, Instant::now());
                });
            }
        };
        self.change(|state| {
            // Events may have passed while no router was there to bring them.
            if state.failures.remove(&id).is_some() || !state.plan.holds_any() {
                self.follower.ask_once_following();
            }
            state.plan.joined(id, lifetime, Instant::now());
        });

        connection.closed().await;
        self.change(|state| {
            // After a go-away, the same router may be held again on a newer connection.
            if state.admitted.get(&id).is_none_or(|admitted| admitted.connection == connection)
                && state.plan.holds(id)
                && !self.planning.is_cancelled()
            {
                tracing::warn!(router = %id, "lost the connection to a router");
                state.failures.insert(id, meshling_host::Error::Closed.into());
                state.plan.lost(id, Instant::now());
            }
        });
    }

    /// Every change goes through here, so that the status and the plan's task hear of it.
    fn change(&self, change: impl FnOnce(&mut State)) {
        self.stage(change);
        self.status.publish();
    }

    fn stage(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        // First, or the closed connection of a banned router would pass for a loss.
        state.plan.retain(|router| self.trust.check_ban(router).is_ok());
        change(&mut state);
        let held = state
            .admitted
            .iter()
            .filter(|&(&id, _)| state.plan.holds(id) && !self.host.is_stopped());
        let mut routers: Vec<RouterStatus> = held.map(|(_, admitted)| admitted.status()).collect();
        routers.sort_by_key(|router| router.peer_id);
        self.held.send_if_modified(|held| std::mem::replace(held, routers.clone()) != routers);
        self.status.stage(|status| {
            status.routers = routers;
            status.router_failures = state.failures.clone().into_iter().collect();
        });
        drop(state);
        self.changed.send_replace(());
    }
}
