//! A member of a mesh.

mod options;
mod serving;

use futures::stream;
use js_sys::{Function, Promise};
use meshling::{
    Peer,
    mesh::{self, HttpClient, Labels, Listing, Status, Task, TaskRule},
};
use serde::Deserialize;
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use crate::{
    a2a::AgentClient,
    error::{Result, failed, invalid},
    http::Http,
    mcp::McpClient,
    operation::{Cancel, Stream, run},
    values::{Milliseconds, describe_caller, from_json, parsed, texts, unix_milliseconds},
};

#[wasm_bindgen]
pub struct Mesh(meshling::Mesh);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Narrowing {
    #[serde(default)]
    name: String,
    rules: Vec<Rule>,
    lifetime_ms: Option<Milliseconds>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    services: Vec<String>,
    tools: Option<Vec<String>>,
    methods: Option<Vec<String>>,
    paths: Option<Vec<String>>,
}

#[wasm_bindgen]
impl Mesh {
    pub fn join(
        options: &str,
        fetch_jwt: Option<Function>,
        on_pending: Option<Function>,
        cancel: Cancel,
    ) -> Result<Promise> {
        let builder = options::builder(options, fetch_jwt, on_pending)?;
        Ok(run(cancel, async { builder.join().await.map(Self).map_err(failed) }))
    }

    pub fn url(service: &str, peer: Option<String>) -> Result<String> {
        match peer_in(peer)? {
            Some(peer) => HttpClient::url(peer.id(), service),
            None => HttpClient::named_url(service),
        }
        .map_err(invalid)
    }

    pub fn close(&self) -> Promise {
        self.ask(None, async |mesh| {
            mesh.close().await;
            Ok(JsValue::UNDEFINED)
        })
    }

    #[wasm_bindgen(js_name = peerId)]
    pub fn peer_id(&self) -> String {
        self.0.peer_id().to_string()
    }

    pub fn token(&self) -> String {
        self.0.token().to_base64()
    }

    pub fn status(&self) -> String {
        describe_status(&self.0.status())
    }

    /// The status now and after each change, until the member has closed.
    pub fn watch(&self) -> Stream {
        let mut statuses = self.0.watch();
        statuses.mark_changed();
        Stream::new(stream::unfold(Some(statuses), async |statuses| {
            let mut statuses = statuses?;
            statuses.changed().await.ok()?;
            let status = statuses.borrow_and_update().clone();
            Some((Ok(describe_status(&status)), (!status.is_closed).then_some(statuses)))
        }))
    }

    pub fn sync(&self, cancel: Cancel) -> Promise {
        self.ask(cancel, async |mesh| {
            let report = mesh.sync().await;
            let errors = texts(&report.errors);
            Ok(json!({"keysChanged": report.keys_changed, "refreshed": report.refreshed, "errors": errors}).to_string())
        })
    }

    pub fn mcp(&self, service: String, peer: Option<String>, cancel: Cancel) -> Result<Promise> {
        let peer = peer_in(peer)?;
        Ok(self.ask(cancel, async move |mesh| {
            match peer {
                Some(peer) => mesh.mcp_at(peer, &service).await,
                None => mesh.mcp(&service).await,
            }
            .map(McpClient::from)
        }))
    }

    pub fn agent(&self, agent: &str, peer: Option<String>, options: &str) -> Result<AgentClient> {
        let client = match peer_in(peer)? {
            Some(peer) => self.0.agent_at(peer, agent),
            None => self.0.agent(agent),
        };
        AgentClient::new(client, options)
    }

    pub fn http(&self) -> Http {
        self.0.http().into()
    }

    pub fn discover(&self, service_or_type: String, cancel: Cancel) -> Promise {
        self.ask(cancel, async move |mesh| {
            let peers = mesh.discover(&service_or_type).await?;
            Ok(json!(peers.iter().map(Peer::id).collect::<Vec<_>>()).to_string())
        })
    }

    pub fn services(&self, peer: Option<String>, cancel: Cancel) -> Result<Promise> {
        let peer = peer_in(peer)?;
        Ok(self.ask(cancel, async |mesh| {
            let listings = match peer {
                Some(peer) => mesh.services_of(peer).await?,
                None => {
                    let survey = mesh.survey().await?;
                    for (peer, error) in survey.failures {
                        tracing::warn!(%peer, %error, "a member's services are not listed");
                    }
                    survey.listings
                }
            };
            Ok(listings.iter().map(describe_listing).collect::<Value>().to_string())
        }))
    }

    pub fn explain(&self, target: String, peer: Option<String>, cancel: Cancel) -> Result<Promise> {
        let peer = peer_in(peer)?;
        Ok(self.ask(cancel, async move |mesh| {
            let explanation = match peer {
                Some(peer) => mesh.explain_at(peer, &target).await?,
                None => mesh.explain(&target).await?,
            };
            Ok(json!({"allowed": explanation.is_allowed(), "reason": explanation.to_string()})
                .to_string())
        }))
    }

    pub fn authenticate(&self, peer: &str, cancel: Cancel) -> Result<Promise> {
        let peer: Peer = parsed(peer)?;
        Ok(self.ask(cancel, async |mesh| {
            Ok(describe_caller(&mesh.authenticate(peer).await?).to_string())
        }))
    }

    pub fn requiring(&self, labels: &str) -> Result<Self> {
        Ok(Self(self.0.requiring(from_json::<Labels>(labels)?)))
    }

    pub fn stateful(&self) -> Self {
        Self(self.0.stateful())
    }

    #[wasm_bindgen(js_name = withToken)]
    pub fn with_token(&self, token: &str) -> Result<Self> {
        Ok(Self(self.0.with_token(parsed(token.trim())?)))
    }

    pub fn attenuate(&self, narrowing: &str) -> Result<Self> {
        let Narrowing { name, rules, lifetime_ms } = from_json(narrowing)?;
        let mut task = rules.into_iter().map(TaskRule::from).fold(Task::new(name), Task::allow);
        if let Some(Milliseconds(lifetime)) = lifetime_ms {
            task = task.lasting(lifetime);
        }
        self.0.attenuate(&task).map(Self).map_err(invalid)
    }

    pub fn seal(&self) -> Result<Self> {
        self.0.seal().map(Self).map_err(invalid)
    }

    #[wasm_bindgen(js_name = onBehalfOf)]
    pub fn on_behalf_of(&self, jwt: String, cancel: Cancel) -> Promise {
        self.ask(cancel, async move |mesh| mesh.on_behalf_of(&jwt).await.map(Self))
    }
}

impl Mesh {
    fn ask<T: Into<JsValue>>(
        &self,
        cancel: Cancel,
        ask: impl AsyncFnOnce(meshling::Mesh) -> std::result::Result<T, mesh::Error> + 'static,
    ) -> Promise {
        let mesh = self.0.clone();
        run(cancel, async { ask(mesh).await.map_err(failed) })
    }
}

impl From<Rule> for TaskRule {
    fn from(given: Rule) -> Self {
        let mut rule = Self::services(given.services);
        if let Some(tools) = given.tools {
            rule = rule.tools(tools);
        }
        if let Some(methods) = given.methods {
            rule = rule.methods(methods);
        }
        if let Some(paths) = given.paths {
            rule = rule.paths(paths);
        }
        rule
    }
}

fn peer_in(text: Option<String>) -> Result<Option<Peer>> {
    text.as_deref().map(parsed).transpose()
}

fn describe_listing(listing: &Listing) -> Value {
    json!({
        "service": listing.service.to_string(),
        "description": listing.description,
        "peerId": listing.provider.id(),
        "labels": listing.labels,
    })
}

fn describe_status(status: &Status) -> String {
    let routers = status.routers.iter();
    let failures = status.router_failures.iter();
    let described = json!({
        "isConnected": status.is_connected(),
        "isReachable": status.is_reachable(),
        "isClosed": status.is_closed,
        "routers": routers.map(|router| json!({"peerId": router.peer_id, "address": router.address})).collect::<Value>(),
        "routerFailures": failures.map(|(peer, error)| json!({"peerId": peer, "error": error.to_string()})).collect::<Value>(),
        "banned": status.banned,
        "announced": texts(&status.announced),
        "credentialExpiresAt": unix_milliseconds(status.credential_expires_at),
        "credentialLapsed": status.credential_lapsed,
        "controlPlaneErrors": texts(&status.control_plane_errors),
    });
    described.to_string()
}
