//! A stand-in for Swarmd: token endpoint, registry, relay and LLM gateway on one port.

mod calc;
mod gateway;
mod platform;
mod registry;
mod relay;
mod tokens;

use std::{
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    http::Request,
    middleware,
    routing::{any, get, post},
};
use futures::future::BoxFuture;
use meshling_a2a_http::{IntoBackend, Listening};
use meshling_carrier::{Http, urls};
use meshling_swarmd::{
    Credentials, Swarmd,
    webhook::{Event, Secret},
};
use serde_json::json;
use tokio::net::TcpListener;

pub use self::platform::RecordedCall;
use self::platform::{Kind, Platform, new_secret};
use crate::echo_agent;

const TOKEN_PATH: &str = "/realms/swarmd/protocol/openid-connect/token";
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);

/// A Swarmd on loopback, with one identity. It starts with the agent `echo` and the MCP server
/// `calc`, both granted, and one LLM gateway. Dropping it closes its port.
///
/// It follows the platform's documentation and its Python SDK, and has never been compared with
/// the platform itself.
#[derive(Debug)]
pub struct DevSwarmd {
    platform: Arc<Platform>,
    _listening: Listening,
}

/// Why the stand-in could not start, or could not do what its operator asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SwarmdError {
    /// Nothing has this name.
    #[error("there is no {0:?}; there are {1:?}")]
    Unknown(String, Vec<String>),
    /// The text is not a usable URL.
    #[error("{0}")]
    Url(String),
    /// The grant has changed, but the agent did not acknowledge the webhook.
    #[error("the grant has changed, but its webhook failed: {0}")]
    Webhook(String),
    /// It could not listen.
    #[error("could not listen on loopback: {0}")]
    Listen(#[from] io::Error),
}

impl DevSwarmd {
    /// Starts it on a port of the system's choosing.
    pub async fn start() -> Result<Self, SwarmdError> {
        Self::starting().await
    }

    /// Boxed, so that it is compiled once and not in every crate that awaits it.
    fn starting() -> BoxFuture<'static, Result<Self, SwarmdError>> {
        Box::pin(async move {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let platform = Arc::new(Platform::new(format!("http://{}", listener.local_addr()?)));
            let routes = Router::new()
                .route("/registry/v1/agents/{agent}/refresh-card", post(registry::refresh_card))
                .route("/registry/v1/agents/{agent}/{list}", get(registry::list))
                .route("/relay/v1/mcp-servers/{server}/mcp", any(relay::mcp))
                .route("/relay/v1/agents/{agent}/a2a/0.3.0", post(relay::a2a))
                .route(
                    "/relay/v1/agents/{agent}/a2a/0.3.0/.well-known/agent-card.json",
                    get(relay::card),
                )
                .route("/llm/v1/{gateway}/models", get(gateway::models))
                .route("/llm/v1/{gateway}/chat/completions", post(gateway::complete))
                .layer(middleware::from_fn_with_state(platform.clone(), platform::record))
                .route(TOKEN_PATH, post(tokens::issue))
                .with_state(platform.clone());
            let dev = Self { platform, _listening: Listening::with(listener, routes)? };

            dev.add_mcp_server("calc", post(calc::answer))?;
            dev.add_agent("echo", echo_agent())?;
            for name in ["calc", "echo"] {
                dev.grant(name).await?;
            }
            Ok(dev)
        })
    }

    /// A runtime that has this platform's credentials.
    pub fn join(&self) -> Result<Swarmd, meshling_swarmd::Error> {
        Swarmd::builder().credentials(self.credentials()).build()
    }

    /// The credentials in force.
    pub fn credentials(&self) -> Credentials {
        Credentials::new(self.agent_id(), self.client_secret())
            .urls(self.base_url(), self.token_url())
            .webhook_secret(self.webhook_secret())
    }

    /// The API's URL.
    pub fn base_url(&self) -> &str {
        &self.platform.base_url
    }

    /// The token endpoint's URL.
    pub fn token_url(&self) -> String {
        format!("{}{TOKEN_PATH}", self.base_url())
    }

    /// The ID of the one identity.
    pub fn agent_id(&self) -> String {
        self.platform.agent_id.to_string()
    }

    /// Its client secret.
    pub fn client_secret(&self) -> String {
        self.platform.state.lock().client_secret.clone()
    }

    /// The key of its webhooks.
    pub fn webhook_secret(&self) -> &str {
        &self.platform.webhook_secret
    }

    /// The ID of the LLM gateway, whose one model repeats the last message.
    pub fn gateway_id(&self) -> String {
        self.platform.gateway_id.to_string()
    }

    /// Puts an A2A agent behind the relay: a service, or a URL. It is not granted yet.
    pub fn add_agent<K>(&self, name: &str, agent: impl IntoBackend<K>) -> Result<(), SwarmdError> {
        self.platform.add(Kind::Agent, name, agent)
    }

    /// The same for an MCP server on Streamable HTTP.
    pub fn add_mcp_server<K>(
        &self,
        name: &str,
        server: impl IntoBackend<K>,
    ) -> Result<(), SwarmdError> {
        self.platform.add(Kind::Mcp, name, server)
    }

    /// Grants an agent or a server. If a card is attached, this returns once its webhook is answered.
    pub async fn grant(&self, name: &str) -> Result<(), SwarmdError> {
        self.set_grant(name, true).await
    }

    /// Takes a grant back, likewise.
    pub async fn revoke(&self, name: &str) -> Result<(), SwarmdError> {
        self.set_grant(name, false).await
    }

    /// Says where the identity's card is, or its agent, and so where its webhooks go.
    pub fn attach_card(&self, url: &str) -> Result<(), SwarmdError> {
        let root = url.split("/.well-known/").next().unwrap_or_default().trim_end_matches('/');
        urls::base_url(root)
            .ok_or_else(|| SwarmdError::Url(format!("{root:?} is not an http(s) URL")))?;
        self.platform.state.lock().agent_url = Some(root.into());
        Ok(())
    }

    /// Replaces the client secret. Tokens that the old one earned stay good.
    pub fn rotate_secret(&self) {
        self.platform.state.lock().client_secret = new_secret();
    }

    /// Refuses every token issued so far.
    pub fn revoke_tokens(&self) {
        self.platform.state.lock().tokens.clear();
    }

    /// How many tokens have been issued for a scope.
    pub fn tokens_issued(&self, scope: &str) -> usize {
        self.platform.state.lock().issued.get(scope).copied().unwrap_or_default()
    }

    /// The last 10,000 requests to the registry, the relay and the gateway, as each was answered.
    pub fn calls(&self) -> Vec<RecordedCall> {
        self.platform.state.lock().calls.iter().cloned().collect()
    }

    async fn set_grant(&self, name: &str, is_granted: bool) -> Result<(), SwarmdError> {
        let kind = self.platform.set_grant(name, is_granted)?;
        let Some(agent_url) = self.platform.state.lock().agent_url.clone() else { return Ok(()) };
        let event =
            if kind == Kind::Agent { Event::SubscriptionChanged } else { Event::McpGrantsChanged };
        let body = json!({"eventId": uuid::Uuid::new_v4(), "eventType": event.name()}).to_string();
        let headers =
            Secret::new(self.webhook_secret()).sign(&event, body.as_bytes(), SystemTime::now());

        let failed = |cause: &dyn ToString| SwarmdError::Webhook(cause.to_string());
        let request = Request::post(format!("{agent_url}/admin/webhook"))
            .header("content-type", "application/json");
        let mut request = request.body(body.into()).map_err(|error| failed(&error))?;
        request.headers_mut().extend(headers);
        let status = Http::default()
            .send_within(WEBHOOK_TIMEOUT, request)
            .await
            .map_err(|error| failed(&error))?
            .status();
        if status.is_success() { Ok(()) } else { Err(failed(&status)) }
    }
}
