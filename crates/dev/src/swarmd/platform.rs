//! What the stand-in knows, and the checks that all its routes share.

use std::{
    collections::{HashMap, VecDeque},
    fmt,
};

use axum::{
    Json,
    extract::{Request, State as Shared},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use meshling_a2a_http::{Backend, IntoBackend};
use meshling_carrier::CORRELATION_ID;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use uuid::Uuid;

use super::SwarmdError;

const MAX_CALLS: usize = 10_000;

pub(super) type Here = Shared<std::sync::Arc<Platform>>;

pub(super) struct Platform {
    pub(super) base_url: String,
    pub(super) agent_id: Uuid,
    pub(super) gateway_id: Uuid,
    pub(super) webhook_secret: String,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) client_secret: String,
    /// Each token's scope and end.
    pub(super) tokens: HashMap<String, (&'static str, Instant)>,
    pub(super) issued: HashMap<&'static str, usize>,
    pub(super) services: Vec<Service>,
    pub(super) agent_url: Option<String>,
    pub(super) card: Value,
    pub(super) calls: VecDeque<RecordedCall>,
}

#[derive(Clone)]
pub(super) struct Service {
    pub(super) kind: Kind,
    pub(super) id: Uuid,
    pub(super) name: String,
    pub(super) backend: Backend,
    pub(super) is_granted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Agent,
    Mcp,
}

/// One request to the stand-in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RecordedCall {
    /// Its path.
    pub path: String,
    /// For one that the relay forwarded: the agent's or server's name, and the JSON-RPC method.
    pub relayed: Option<(String, String)>,
    /// The status of its answer.
    pub status: u16,
    /// The ID that it came with, or that the relay gave it.
    pub correlation_id: Option<String>,
}

/// In a response's extensions, for [`RecordedCall::relayed`].
#[derive(Clone)]
pub(super) struct Relayed(pub(super) String, pub(super) String);

pub(super) struct Refusal(pub(super) StatusCode, pub(super) &'static str);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

impl Platform {
    pub(super) fn new(base_url: String) -> Self {
        let state = Mutex::new(State { client_secret: new_secret(), ..State::default() });
        Self {
            base_url,
            agent_id: Uuid::new_v4(),
            gateway_id: Uuid::new_v4(),
            webhook_secret: new_secret(),
            state,
        }
    }

    pub(super) fn add<K>(
        &self,
        kind: Kind,
        name: &str,
        backend: impl IntoBackend<K>,
    ) -> Result<(), SwarmdError> {
        let backend =
            backend.into_backend().map_err(|error| SwarmdError::Url(error.to_string()))?;
        let services = &mut self.state.lock().services;
        services.retain(|service| service.name != name);
        services.push(Service {
            kind,
            id: Uuid::new_v4(),
            name: name.into(),
            backend,
            is_granted: false,
        });
        Ok(())
    }

    pub(super) fn set_grant(&self, name: &str, is_granted: bool) -> Result<Kind, SwarmdError> {
        let services = &mut self.state.lock().services;
        let Some(service) = services.iter_mut().find(|service| service.name == name) else {
            return Err(SwarmdError::Unknown(
                name.into(),
                services.iter().map(|service| service.name.clone()).collect(),
            ));
        };
        service.is_granted = is_granted;
        Ok(service.kind)
    }

    pub(super) fn granted(&self, kind: Kind) -> Vec<Service> {
        let services = &self.state.lock().services;
        services
            .iter()
            .filter(|service| service.kind == kind && service.is_granted)
            .cloned()
            .collect()
    }

    /// 401 for a token that is not in force, and 403 for one of another audience.
    pub(super) fn check_token(&self, headers: &HeaderMap, scopes: &[&str]) -> Result<(), Refusal> {
        let token = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        match token
            .and_then(|token| self.state.lock().tokens.get(token).copied())
            .filter(|&(_, end)| Instant::now() < end)
        {
            Some((scope, _)) if scopes.contains(&scope) => Ok(()),
            Some(_) => Err(Refusal(StatusCode::FORBIDDEN, "the token is for another audience")),
            None => Err(Refusal(StatusCode::UNAUTHORIZED, "the token is not valid")),
        }
    }

    pub(super) fn a2a_url(&self, agent: Uuid) -> String {
        format!("{}/relay/v1/agents/{agent}/a2a/0.3.0", self.base_url)
    }
}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Platform").field("base_url", &self.base_url).finish_non_exhaustive()
    }
}

/// Keeps the audit trail. All but the registry give a call that has no correlation ID a new one.
pub(super) async fn record(Shared(platform): Here, mut request: Request, next: Next) -> Response {
    let path = request.uri().path().to_owned();
    let new_id = || {
        HeaderValue::try_from(Uuid::new_v4().to_string())
            .ok()
            .filter(|_| !path.starts_with("/registry/"))
    };
    let id = request.headers().get(CORRELATION_ID).cloned().or_else(new_id);
    request.headers_mut().extend(id.clone().map(|id| (CORRELATION_ID, id)));
    let mut response = next.run(request).await;
    response.headers_mut().extend(id.clone().map(|id| (CORRELATION_ID, id)));

    let relayed = response.extensions_mut().remove().map(|Relayed(name, method)| (name, method));
    let correlation_id = id.and_then(|id| id.to_str().map(Into::into).ok());
    let calls = &mut platform.state.lock().calls;
    if calls.len() == MAX_CALLS {
        calls.pop_front();
    }
    calls.push_back(RecordedCall {
        path,
        relayed,
        status: response.status().as_u16(),
        correlation_id,
    });
    response
}

pub(super) fn new_secret() -> String {
    Uuid::new_v4().simple().to_string()
}
