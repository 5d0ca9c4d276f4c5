//! Holding routers. [`plan`] decides what to do and when; this carries it out.

mod admission;
mod choice;
mod go_away;
mod plan;

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

use meshling_carrier::urls::base_url;
use meshling_host::{Connection, floodsub};
use meshling_identity::PeerId;
use meshling_wire::{names::EVENTS_TOPIC, pb};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::choice::Wishes;
use self::{
    admission::Admission,
    plan::{Plan, Step},
};
use crate::{
    Error, Peer, RouterStatus,
    node::{Flights, Node},
};

const CONCURRENT_ADMISSIONS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// How long `join` waits for further routers once it holds one.
const JOIN_GRACE: Duration = Duration::from_secs(1);
const CATALOG_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Routers {
    wishes: Wishes,
    state: Mutex<State>,
    changed: watch::Sender<()>,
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
    pub(crate) fn new(wishes: Wishes, redial_waits: Vec<Duration>) -> Self {
        let plan = Plan::new(wishes.count, redial_waits);
        Self {
            wishes,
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

    /// The open connections to routers that have admitted this member, the held ones first.
    pub(crate) fn connections(&self) -> Vec<Connection> {
        let state = self.state.lock();
        let mut open: Vec<_> =
            state.admitted.values().map(|admitted| admitted.connection.clone()).collect();
        open.retain(|connection| !connection.is_closed());
        open.sort_by_key(|connection| (!state.plan.holds(connection.peer()), connection.peer()));
        open
    }

    pub(crate) fn listed(&self) -> Vec<Peer> {
        self.state.lock().listed.clone()
    }

    /// That of a held router, if one has any.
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
}

impl Node {
    /// Adopts the control plane's list of routers, or else the addresses saved from an earlier one.
    pub(crate) fn set_catalog(&self, info: &pb::ControlPlaneInfoResponse) {
        let saved = self.member.credential();
        let addresses = if info.router_addresses.is_empty() {
            saved.router_addresses()
        } else {
            &info.router_addresses
        };
        let mut listed = choice::listed(&info.routers, addresses);
        listed.retain(|candidate| self.trust.check_ban(candidate.peer.id).is_ok());
        let mut ranked = choice::ranked(&listed, &self.routers.wishes, rand::random);
        ranked.retain(|router| self.trust.check_ban(router.id).is_ok());
        let door = |router: &pb::RouterInfo| {
            Some((router.peer_id.parse().ok()?, base_url(&router.ingress_url)?.into()))
        };
        self.change_routers(|state| {
            state.failures.retain(|&failed, _| ranked.iter().any(|router| router.id == failed));
            state.plan.set_candidates(ranked);
            state.ingress_urls = info.routers.iter().filter_map(door).collect();
            state.listed = listed.into_iter().map(|candidate| candidate.peer).collect();
        });
    }

    pub(crate) fn drop_banned_routers(&self) {
        self.change_routers(|state| {
            state.plan.retain(|router| self.trust.check_ban(router).is_ok());
            state.listed.retain(|router| self.trust.check_ban(router.id).is_ok());
        });
    }

    /// Starts holding routers, and waits for the first. It fails once every one has been tried.
    pub(crate) async fn join_routers(self: &Arc<Self>) -> Result<(), Error> {
        self.host.spawn(self.clone().follow_plan());
        self.wait_for_plan(|plan| plan.holds_any() || plan.is_idle(Instant::now())).await;
        timeout(JOIN_GRACE, self.wait_for_plan(|plan| plan.is_idle(Instant::now()))).await.ok();
        let holds_any = self.routers.state.lock().plan.holds_any();
        if holds_any { Ok(()) } else { Err(self.routers.absence()) }
    }

    async fn wait_for_plan(&self, is_reached: impl Fn(&Plan) -> bool) {
        let mut changed = self.routers.changed.subscribe();
        while !is_reached(&self.routers.state.lock().plan) {
            changed.changed().await.ok();
        }
    }

    async fn follow_plan(self: Arc<Self>) {
        let mut changed = self.routers.changed.subscribe();
        while !self.routers.planning.is_cancelled() {
            let (steps, wake_at) = self.routers.state.lock().plan.poll(Instant::now());
            for step in steps {
                self.host.spawn(self.clone().take(step));
            }
            tokio::select! {
                _ = changed.changed() => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    async fn take(self: Arc<Self>, step: Step) {
        match step {
            Step::PullCatalog => drop(self.pull_info().await),
            Step::Join { router, is_retry } => {
                // A router that was restarted may be somewhere else now.
                if is_retry {
                    timeout(CATALOG_PATIENCE, self.pull_info()).await.ok();
                }
                self.hold(router).await;
            }
            Step::Renew(router) => {
                let Some(connection) = self.routers.admitted(router) else { return };
                match self.reserve(&connection).await {
                    Ok(lifetime) => self.change_routers(|state| {
                        state.plan.renewed(router, lifetime, Instant::now())
                    }),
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
            let router = self.routers.state.lock().plan.candidate(id);
            let connection = self.admit(&router).await?;
            let subscription = floodsub::subscribe(&connection, EVENTS_TOPIC).await?;
            let lifetime =
                if self.calls_only { None } else { Some(self.reserve(&connection).await?) };
            Ok::<_, Error>((connection, subscription, lifetime))
        };
        let (connection, _subscription, lifetime) = match joining.await {
            Ok(joined) => joined,
            Err(error) => {
                tracing::info!(router = %id, %error, "could not join a router");
                // The key may have rotated while no router was there to say so.
                if matches!(error, Error::Untrusted { .. } | Error::Refused { .. }) {
                    self.puller.ask_once_following();
                }
                return self.change_routers(|state| {
                    state.failures.insert(id, error);
                    state.plan.failed(id, Instant::now());
                });
            }
        };
        self.change_routers(|state| {
            // Events may have passed while no router was there to bring them.
            if state.failures.remove(&id).is_some() || !state.plan.holds_any() {
                self.puller.ask_once_following();
            }
            state.plan.joined(id, lifetime, Instant::now());
        });

        connection.closed().await;
        self.change_routers(|state| {
            // After a go-away, the same router may be held again on a newer connection.
            if state.admitted.get(&id).is_none_or(|admitted| admitted.connection == connection)
                && state.plan.holds(id)
                && !self.routers.planning.is_cancelled()
            {
                tracing::warn!(router = %id, "lost the connection to a router");
                state.failures.insert(id, meshling_host::Error::Closed.into());
                state.plan.lost(id, Instant::now());
            }
        });
    }

    /// Every change goes through here, so that the status and the plan's task hear of it.
    fn change_routers<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.routers.state.lock();
        let result = change(&mut state);
        let held = state
            .admitted
            .iter()
            .filter(|&(&id, _)| state.plan.holds(id) && !self.host.is_stopped());
        let mut routers: Vec<RouterStatus> = held.map(|(_, admitted)| admitted.status()).collect();
        routers.sort_by_key(|router| router.peer_id);
        self.status.send_modify(|status| {
            if status.routers != routers {
                self.announcer.ask();
            }
            status.routers = routers;
            status.router_failures = state.failures.clone().into_iter().collect();
        });
        drop(state);
        self.routers.changed.send_replace(());
        result
    }
}
