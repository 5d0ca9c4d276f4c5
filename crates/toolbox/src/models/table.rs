//! Which servers have which model, and whose turn it is.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use http::{Request, Uri};
use meshling_carrier::{Body, CarrierError, Outcome, retry::Harmless};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::ModelServer;
use crate::{Error, Source};

const KEPT_FOR: Duration = Duration::from_secs(30);
/// How long a list outlives failures to renew it.
const OUTAGE: Duration = Duration::from_mins(5);
const REST: Duration = Duration::from_secs(15);
const MAX_LIST: usize = 4 * 1024 * 1024;
const AT_ONCE: usize = 32;

pub(super) struct Tables {
    sources: Vec<Arc<dyn Source>>,
    deadline: Duration,
    latest: Mutex<Option<Arc<Table>>>,
    building: Arc<tokio::sync::Mutex<()>>,
    /// Until when each server that has failed is tried last.
    resting: Mutex<HashMap<String, Instant>>,
}

pub(super) struct Table {
    begun: Instant,
    models: BTreeMap<String, Rota>,
    lists: Vec<List>,
    failures: Vec<Error>,
}

/// What one server has said that it has.
#[derive(Clone)]
struct List {
    server: ModelServer,
    models: Vec<String>,
    at: Instant,
}

#[derive(Default)]
struct Rota {
    servers: Vec<ModelServer>,
    turn: AtomicUsize,
}

impl Tables {
    pub(super) fn new(sources: Vec<Arc<dyn Source>>, deadline: Duration) -> Self {
        Self {
            sources,
            deadline,
            latest: Mutex::default(),
            building: Arc::default(),
            resting: Mutex::default(),
        }
    }

    pub(super) async fn recent(&self) -> Arc<Table> {
        self.built_when(|table| table.begun.elapsed() < KEPT_FOR).await
    }

    /// The next server for `model`. Only a miss waits for a new table, begun `since` the request
    /// came; an old one is renewed in the background.
    pub(super) async fn pick(
        self: &Arc<Self>,
        model: &str,
        tried: &[String],
        since: Option<Instant>,
    ) -> Option<ModelServer> {
        let latest = self.latest.lock().clone();
        if let Some(table) = latest
            && let Some(server) = self.next_of(&table, model, tried)
        {
            if table.begun.elapsed() >= KEPT_FOR
                && let Ok(building) = self.building.clone().try_lock_owned()
            {
                let tables = self.clone();
                tokio::spawn(async move { (tables.build().await, building) });
            }
            return Some(server);
        }
        let since = since?;
        let table = self.built_when(|table| table.begun >= since).await;
        self.next_of(&table, model, tried)
    }

    pub(super) fn rest(&self, server: &ModelServer) {
        self.resting.lock().insert(server.id.clone(), Instant::now() + REST);
    }

    /// What may explain a model's absence.
    pub(super) fn excuses(&self) -> String {
        let latest = self.latest.lock();
        latest
            .iter()
            .flat_map(|table| table.failures.iter().take(3))
            .map(|error| format!("; {error}"))
            .collect()
    }

    fn next_of(&self, table: &Table, model: &str, tried: &[String]) -> Option<ModelServer> {
        let Rota { servers, turn } = table.models.get(model)?;
        let first =
            turn.fetch_add(usize::from(tried.is_empty()), Ordering::Relaxed) % servers.len();
        let (mut resting, now) = (self.resting.lock(), Instant::now());
        resting.retain(|_, until| now < *until);
        let untried = servers[first..]
            .iter()
            .chain(&servers[..first])
            .filter(|server| !tried.contains(&server.id));
        untried.min_by_key(|server| resting.contains_key(&server.id)).cloned()
    }

    async fn built_when(&self, serves: impl Fn(&Table) -> bool) -> Arc<Table> {
        let usable = || self.latest.lock().clone().filter(|table| serves(table));
        if let Some(table) = usable() {
            return table;
        }
        let _building = self.building.lock().await;
        match usable() {
            Some(table) => table,
            None => self.build().await,
        }
    }

    async fn build(&self) -> Arc<Table> {
        let (begun, mut lists, mut failures) = (Instant::now(), BTreeMap::new(), Vec::new());
        let servers = stream::select_all(self.sources.iter().map(|source| source.model_servers()));
        // The sources are always read on. One that is paused may hold a lock that a list needs.
        let room = Semaphore::new(AT_ONCE);
        let list_in_turn = |server| async {
            let _turn = room.acquire().await;
            list(server, self.deadline).await
        };
        let listing = servers.map(list_in_turn).buffer_unordered(usize::MAX).boxed();
        for listed in listing.take_until(sleep(self.deadline)).collect::<Vec<_>>().await {
            match listed {
                Ok(list) => drop(lists.insert(list.server.id.clone(), list)),
                Err(error) => failures.push(error),
            }
        }
        failures.extend((begun.elapsed() >= self.deadline).then_some(Error::Late(self.deadline)));

        let mut latest = self.latest.lock();
        // A server that is missing may only have been hidden by one of the failures.
        for old in latest
            .iter()
            .flat_map(|table| &table.lists)
            .filter(|old| !failures.is_empty() && old.at.elapsed() < OUTAGE)
        {
            lists.entry(old.server.id.clone()).or_insert_with(|| old.clone());
        }
        let mut table = Table {
            begun,
            models: BTreeMap::new(),
            lists: lists.into_values().collect(),
            failures,
        };
        for List { server, models, .. } in &table.lists {
            models.iter().for_each(|model| {
                table.models.entry(model.clone()).or_default().servers.push(server.clone())
            });
        }
        latest.insert(Arc::new(table)).clone()
    }
}

impl Table {
    /// Each model in order, with an owner.
    pub(super) fn models(&self) -> impl Iterator<Item = (&str, &str)> {
        self.models
            .iter()
            .filter_map(|(id, rota)| Some((id.as_str(), rota.servers.first()?.owner.as_str())))
    }
}

async fn list(server: Result<ModelServer, Error>, deadline: Duration) -> Result<List, Error> {
    let (server, mut request) = (server?, Request::new(Body::default()));
    *request.uri_mut() = Uri::from_static("/models");
    request.extensions_mut().insert(Harmless);
    let response = server.http.fetch(deadline, MAX_LIST, request).await?;
    let list: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let models = match (response.status().as_u16(), list["data"].as_array(), &server.unlisted) {
        (200, Some(models), _) => {
            models.iter().filter_map(|model| model["id"].as_str()).map(Into::into).collect()
        }
        (404 | 405, _, Some(model)) => vec![model.clone()],
        (status, ..) => {
            let reason = format!("{} gave status {status} and no list of models", server.id);
            return Err(CarrierError::new(Outcome::NeverSent, reason).into());
        }
    };
    Ok(List { server, models, at: Instant::now() })
}
