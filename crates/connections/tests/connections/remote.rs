//! An authorization server, an MCP server and an agent on one port. Every secret of theirs has `SECRET` in it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use axum::{
    Form, Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use meshling_a2a_http::Listening;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(crate) type Fields = HashMap<String, String>;
type Shared = State<Arc<Mutex<Records>>>;

#[derive(Default)]
pub(crate) struct Records {
    url: String,
    pub(crate) clients: HashSet<String>,
    pub(crate) registrations: usize,
    /// Each live token's account and scopes. A refresh token works once.
    pub(crate) tokens: HashMap<String, (String, String)>,
    pub(crate) token_requests: Vec<Fields>,
    pub(crate) revoked: Vec<Fields>,
    /// Laid over each token answer. With `status`, it is the answer.
    pub(crate) overlay: Value,
    /// Each session's account.
    pub(crate) sessions: HashMap<String, String>,
    pub(crate) methods: Vec<String>,
    /// The status for a session that it does not know.
    pub(crate) forgotten: Option<StatusCode>,
    pub(crate) forgets_at_once: bool,
    pub(crate) refuses_every_token: bool,
    /// The status and the body for a request that names the modern revision.
    pub(crate) probe: Option<(u16, Value)>,
    pub(crate) keys: Value,
}

pub(crate) struct Remote {
    pub(crate) url: String,
    pub(crate) records: Arc<Mutex<Records>>,
    _listening: Listening,
}

impl Remote {
    pub(crate) async fn start() -> Self {
        let records = Arc::<Mutex<Records>>::default();
        let routes = Router::new()
            .route("/.well-known/{name}", get(metadata))
            .route("/register", post(register))
            .route("/token", post(token))
            .route(
                "/revoke",
                post(async |State(records): Shared, Form(form): Form<Fields>| {
                    records.lock().revoked.push(form)
                }),
            )
            .route("/mcp", post(mcp).delete(end_session))
            .route("/mcp/agent/.well-known/agent-card.json", get(agent_card))
            .route("/mcp/agent", post(mcp))
            .route(
                "/broken",
                post(async |headers: HeaderMap| (StatusCode::BAD_GATEWAY, format!("{headers:?}"))),
            )
            .with_state(records.clone());
        let listening = Listening::on("127.0.0.1:0", routes).await.unwrap();
        records.lock().url = listening.url();
        Self { url: listening.url(), records, _listening: listening }
    }

    pub(crate) fn count(&self, method: &str) -> usize {
        self.records.lock().methods.iter().filter(|seen| *seen == method).count()
    }

    pub(crate) fn refreshes(&self) -> usize {
        self.records
            .lock()
            .token_requests
            .iter()
            .filter(|form| form["grant_type"] == "refresh_token")
            .count()
    }
}

/// The query that a browser would bring back, once `account` had agreed.
pub(crate) fn consent(authorization_url: &str, account: &str) -> String {
    let asked: Fields =
        url::Url::parse(authorization_url).unwrap().query_pairs().into_owned().collect();
    format!("state={}&code=SECRET:{account}:{}", asked["state"], asked["scope"].replace(' ', "+"))
}

/// One document serves as every kind.
async fn metadata(State(records): Shared) -> Json<Value> {
    let Records { url, keys, .. } = &*records.lock();
    Json(json!({
        "resource": url, "authorization_servers": [url], "scopes_supported": ["read"], "keys": keys,
        "issuer": url, "code_challenge_methods_supported": ["S256"],
        "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token"),
        "registration_endpoint": format!("{url}/register"), "revocation_endpoint": format!("{url}/revoke"),
        "name": "Card", "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC"}],
        "securitySchemes": {"key": {"type": "apiKey"}},
    }))
}

async fn agent_card(State(records): Shared) -> Json<Value> {
    let url = format!("{}/mcp/agent", records.lock().url);
    Json(
        json!({"name": "Helper", "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC"}]}),
    )
}

async fn register(State(records): Shared) -> Json<Value> {
    let mut records = records.lock();
    records.registrations += 1;
    let id = format!("client-{}", records.registrations);
    records.clients.insert(id.clone());
    Json(json!({"client_id": id, "client_secret": "SECRET-client"}))
}

async fn token(State(records): Shared, Form(form): Form<Fields>) -> Response {
    let mut records = records.lock();
    records.token_requests.push(form.clone());
    let refuse = |status, code| {
        (
            StatusCode::from_u16(status).unwrap(),
            Json(json!({"error": code, "error_description": format!("{form:?}")})),
        )
            .into_response()
    };
    if let Some(status) = records.overlay["status"].as_u64() {
        return refuse(status as u16, "invalid_grant");
    }
    if !records.clients.contains(&form["client_id"]) || form["client_secret"] != "SECRET-client" {
        return refuse(401, "invalid_client");
    }
    let from_code = form
        .get("code")
        .and_then(|code| code.strip_prefix("SECRET:")?.split_once(':'))
        .map(|(account, scope)| (account.into(), scope.into()));
    let Some(grant) = from_code.or_else(|| records.tokens.remove(&form["refresh_token"])) else {
        return refuse(400, "invalid_grant");
    };
    let [access, refresh] =
        ["access", "refresh"].map(|kind| format!("SECRET-{kind}-{}", records.token_requests.len()));
    records.tokens.extend([(access.clone(), grant.clone()), (refresh.clone(), grant)]);
    let usual = [
        ("access_token".into(), json!(access)),
        ("refresh_token".into(), json!(refresh)),
        ("expires_in".into(), json!(3600)),
    ];
    Json(
        usual
            .into_iter()
            .chain(records.overlay.as_object().cloned().unwrap_or_default())
            .collect::<Value>(),
    )
    .into_response()
}

async fn mcp(State(records): Shared, headers: HeaderMap, Json(call): Json<Value>) -> Response {
    let mut records = records.lock();
    let (method, header) = (call["method"].as_str().unwrap(), |name| {
        headers.get(name).map_or("", |value| value.to_str().unwrap())
    });
    records.methods.push(method.into());
    let challenge = |status, text| (status, [("www-authenticate", text)]).into_response();
    let grant = records.tokens.get(header("authorization").trim_start_matches("Bearer "));
    let Some((account, scopes)) = grant.filter(|_| !records.refuses_every_token).cloned() else {
        return challenge(StatusCode::UNAUTHORIZED, r#"Bearer error="invalid_token""#);
    };
    let answer = |result| Json(json!({"jsonrpc": "2.0", "id": call["id"], "result": result}));
    match (method, records.sessions.get(header("mcp-session-id"))) {
        _ if header("mcp-protocol-version") == "2026-07-28" && records.probe.is_some() => {
            let (status, mut body) = records.probe.clone().unwrap();
            body.get_mut("id").filter(|id| !id.is_null()).into_iter().for_each(|id| *id = call["id"].clone());
            (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
        }
        ("SendMessage", _) => answer(json!({"message": {"parts": [{"text": format!("hello, {account}")}]}})).into_response(),
        ("initialize", _) => {
            let id = format!("session-{}", records.methods.len());
            records.sessions.insert(id.clone(), account);
            let started = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}});
            ([("mcp-session-id", id)], answer(started)).into_response()
        }
        _ if call["id"].is_null() => StatusCode::ACCEPTED.into_response(),
        (_, session) if session.is_none() || records.forgets_at_once => records.forgotten.unwrap_or(StatusCode::NOT_FOUND).into_response(),
        ("tools/list", _) => answer(json!({"tools": [{"name": "look", "inputSchema": {}, "annotations": {"readOnlyHint": true}}, {"name": "who", "inputSchema": {}}]})).into_response(),
        _ if call["params"]["name"] == "complain" => {
            let error = json!({"code": -32000, "message": format!("bad token {}", header("authorization"))});
            Json(json!({"jsonrpc": "2.0", "id": call["id"], "error": error})).into_response()
        }
        _ if call["params"]["name"] == "write" && !scopes.contains("write") => challenge(StatusCode::FORBIDDEN, r#"Bearer error="insufficient_scope", scope="write""#),
        (_, session) => {
            let text = format!("{account} in a session of {}", session.unwrap());
            answer(json!({"content": [{"type": "text", "text": text}], "isError": call["params"]["name"] == "fail"})).into_response()
        }
    }
}

async fn end_session(State(records): Shared, headers: HeaderMap) {
    records.lock().sessions.remove(headers["mcp-session-id"].to_str().unwrap());
}
