//! The routes by which the platform and an operator reach a running agent.

mod refresher;
mod webhook;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Json, Router,
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, StatusCode};
use meshling_carrier::{Body, BoxError, Turn, headers::bearer};
use meshling_webhook::Replays;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use self::refresher::Refresher;
use crate::{Credentials, Swarmd};

const MAX_BODY: usize = 1024 * 1024;

/// `GET /admin/status`, and `POST` to `/admin/configure`, `/admin/refresh` and `/admin/webhook`.
/// [`Swarmd::serve`] includes them. To merge them into a server of your own, start here.
#[must_use]
pub struct Admin {
    swarmd: Swarmd,
    /// A hash, so that comparing takes the same time whatever the lengths.
    operator: Option<[u8; 32]>,
    refresher: Option<Arc<Refresher>>,
    clock: Box<dyn Fn() -> SystemTime + Send + Sync>,
    window: Option<Duration>,
    replays: Mutex<Replays>,
}

type Answer = Result<Json<Value>, Problem>;

struct Problem(StatusCode, String);

impl Admin {
    /// Routes with no refresh handler, and the operator token of `SWARMD_OPERATOR_TOKEN`.
    pub fn new(swarmd: &Swarmd) -> Self {
        let admin = Self {
            swarmd: swarmd.clone(),
            operator: None,
            refresher: None,
            clock: Box::new(SystemTime::now),
            window: None,
            replays: Mutex::default(),
        };
        admin.operator_token(swarmd.environment.setting("OPERATOR_TOKEN").unwrap_or_default())
    }

    /// The bearer token that configure and refresh need. Without one, they refuse everyone.
    pub fn operator_token(self, token: &str) -> Self {
        let token = token.trim();
        Self { operator: (!token.is_empty()).then(|| Sha256::digest(token).into()), ..self }
    }

    /// What a webhook, a refresh and new credentials set off. It runs once at a time, and all that
    /// ask during a run share one further run.
    pub fn on_refresh<H, F>(self, handler: H) -> Self
    where
        H: FnOnce() -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let handler = Box::new(move || {
            let handler = handler.clone();
            async move { handler().await }.boxed()
        });
        Self { refresher: Some(Refresher::new(handler)), ..self }
    }

    /// How far a webhook's time may be from now, instead of 5 minutes.
    pub fn webhook_window(self, window: Duration) -> Self {
        Self { window: Some(window), ..self }
    }

    /// What "now" is for a webhook.
    pub fn clock(self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self { clock: Box::new(clock), ..self }
    }

    /// The four routes, under `/admin`.
    pub fn into_router(self) -> Router {
        Router::new()
            .route("/admin/status", get(status))
            .route("/admin/configure", post(configure))
            .route("/admin/refresh", post(refresh))
            .route("/admin/webhook", post(webhook::receive))
            .with_state(Arc::new(self))
    }

    /// Starts a refresh, or joins the one that is due. Awaiting it tells whether it succeeded.
    pub(crate) fn start_refresh(&self) -> Option<impl Future<Output = bool> + use<>> {
        self.refresher.as_ref().map(Refresher::run)
    }

    fn check_operator(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let expected = self
            .operator
            .ok_or_else(|| problem(StatusCode::FORBIDDEN, "no operator token has been set up"))?;
        match bearer(headers) {
            Some(token) if Sha256::digest(token)[..].ct_eq(&expected).into() => Ok(()),
            _ => {
                Err(problem(StatusCode::UNAUTHORIZED, "send the operator token as a bearer token"))
            }
        }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("swarmd", &self.swarmd).finish_non_exhaustive()
    }
}

/// Runs each request in a [`Turn`] with its `X-Correlation-Id`, for a server of your own:
/// `router.layer(axum::middleware::from_fn(correlate))`. An `Agent` does this itself.
pub async fn correlate(request: Request, next: Next) -> Response {
    Turn::inbound(request.headers()).scope(next.run(request)).await
}

async fn status(State(admin): State<Arc<Admin>>) -> Json<Value> {
    let agent_id = admin.swarmd.agent_id();
    Json(json!({"configured": agent_id.is_some(), "agent_id": agent_id}))
}

async fn configure(State(admin): State<Arc<Admin>>, request: Request) -> Answer {
    admin.check_operator(request.headers())?;
    let misshapen = |detail: String| problem(StatusCode::UNPROCESSABLE_ENTITY, detail);
    // The parser's own message could quote a secret.
    let shape = "send a JSON object of strings: agent_id, client_secret, and optionally base_url, token_url, webhook_secret";
    let json = serde_json::from_slice::<Value>(&read(request.into_body()).await?)
        .ok()
        .filter(Value::is_object);
    let credentials = json
        .and_then(|json| serde_json::from_value::<Credentials>(json).ok())
        .ok_or_else(|| misshapen(shape.into()))?;
    if let Some(member) = credentials.empty_member() {
        return Err(misshapen(format!("{member} is empty")));
    }
    admin.swarmd.configure(credentials).map_err(|error| problem(StatusCode::BAD_REQUEST, error))?;
    let agent_id = admin.swarmd.agent_id();
    tracing::info!(agent_id, "an operator replaced the credentials");
    drop(admin.start_refresh());
    Ok(Json(json!({"status": "configured", "agent_id": agent_id})))
}

async fn refresh(State(admin): State<Arc<Admin>>, request: Request) -> Answer {
    admin.check_operator(request.headers())?;
    read(request.into_body()).await?;
    let refresher = admin
        .refresher
        .as_ref()
        .ok_or_else(|| problem(StatusCode::NOT_IMPLEMENTED, "refresh not supported"))?;
    admin.swarmd.agent_id().ok_or_else(unconfigured)?;
    if refresher.run().await {
        Ok(Json(json!({"status": "refreshed"})))
    } else {
        Err(refresh_failed())
    }
}

async fn read(body: axum::body::Body) -> Result<Bytes, Problem> {
    Body::new(body).received(MAX_BODY).await.map_err(|(status, error)| problem(status, error))
}

fn problem(status: StatusCode, detail: impl ToString) -> Problem {
    Problem(status, detail.to_string())
}

fn unconfigured() -> Problem {
    problem(StatusCode::CONFLICT, "runtime not configured")
}

fn refresh_failed() -> Problem {
    problem(StatusCode::BAD_GATEWAY, "the refresh failed; the agent's log has the cause")
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"detail": self.1}))).into_response()
    }
}
