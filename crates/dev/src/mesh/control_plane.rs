//! The control plane's HTTP.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Query, Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    middleware::{Next, from_fn, map_request_with_state, map_response_with_state},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use meshling_authz::Token;
use meshling_identity::{Challenge, Domain};
use meshling_wire::{names, pb};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;

use super::{
    authority::{Authority, Refusal},
    strict::RateLimit,
};

const MAX_REQUEST: usize = 1024 * 1024;

type Shared = State<Arc<Authority>>;
type Answer = Result<Response, Refusal>;

pub(super) async fn serve(listener: TcpListener, authority: Arc<Authority>) {
    let limit = authority.is_strict.then(|| Arc::new(RateLimit::of_enrollments().into()));
    let routes = Router::new()
        .route(
            "/enroll",
            post(async |State(plane): Shared, body: Bytes| plane.enroll(decode(body)?).map(encode)),
        )
        .route("/register", post(register))
        .route("/enroll/status", get(enrollment_status))
        // It covers only the routes above.
        .route_layer(map_request_with_state(limit, keep_limit))
        .route("/keys", get(async |State(plane): Shared| encode(plane.signed_keys())))
        .route("/info", get(async |State(plane): Shared| encode(plane.info())))
        .route("/refresh", post(refresh))
        .route("/token/exchange", post(exchange))
        .route("/policies", get(policies))
        .route("/revocations", get(revocations))
        // Pages may call the routes above, and as on a real control plane, not those below.
        .layer(from_fn(allow_any_origin))
        .route(
            "/routers/lease",
            post(async |State(plane): Shared, body: Bytes| {
                plane.grant_lease(decode(body)?).map(encode)
            }),
        )
        .route("/nodes/catalog", post(catalog))
        .layer(DefaultBodyLimit::max(MAX_REQUEST))
        .layer(map_response_with_state(authority.clone(), stamp))
        .with_state(authority);
    // A graceful shutdown is what makes open connections end when this task is dropped.
    let (_running, stopped) = tokio::sync::oneshot::channel::<()>();
    axum::serve(listener, routes).with_graceful_shutdown(async { drop(stopped.await) }).await.ok();
}

/// A page must be able to read `Date`, by which a member with a wrong clock signs its challenge again.
async fn allow_any_origin(request: Request, next: Next) -> Response {
    let always = [
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, "Date"),
    ];
    if request.method() != Method::OPTIONS {
        return (always, next.run(request).await).into_response();
    }
    let challenge = [names::CHALLENGE_TIME_HEADER, names::CHALLENGE_SIGNATURE_HEADER].join(", ");
    let preflight = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, OPTIONS".to_owned()),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, format!("Authorization, Content-Type, {challenge}")),
        (header::ACCESS_CONTROL_MAX_AGE, "600".to_owned()),
    ];
    (StatusCode::NO_CONTENT, always, preflight).into_response()
}

async fn keep_limit(
    State(limit): State<Option<Arc<Mutex<RateLimit>>>>,
    request: Request,
) -> Result<Request, impl IntoResponse> {
    match limit.is_none_or(|limit| limit.lock().allows()) {
        true => Ok(request),
        false => Err((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")], "Too Many Requests")),
    }
}

async fn enrollment_status(
    State(plane): Shared,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Answer {
    plane
        .enrollment_status(query.get("peer_id").map_or("", String::as_str), &challenge(&headers))
        .map(encode)
}

async fn register(State(plane): Shared, body: Bytes) -> Answer {
    let request: pb::EnrollRequest = decode(body)?;
    plane.learn_key_of(&request.jwt).await;
    plane.register(request).map(encode)
}

async fn exchange(State(plane): Shared, headers: HeaderMap, body: Bytes) -> Answer {
    let bearer = bearer(&headers).map_err(|(_, reason)| (StatusCode::UNAUTHORIZED, reason))?;
    let request: pb::TokenExchangeRequest = decode(body)?;
    plane.learn_key_of(&request.subject_token).await;
    plane.exchange(&bearer, request).map(encode)
}

async fn refresh(State(plane): Shared, headers: HeaderMap, body: Bytes) -> Answer {
    let (bearer, request): (_, pb::TokenRefreshRequest) = (bearer(&headers)?, decode(body)?);
    plane.learn_key_of(&request.jwt).await;
    plane.refresh(&bearer, request).map(encode)
}

async fn policies(State(plane): Shared, headers: HeaderMap) -> Answer {
    plane.authenticate(&bearer(&headers)?, &challenge(&headers), Domain::Policies)?;
    Ok(encode(pb::PolicyConfigGetResponse { datalog_rules: plane.rules() }))
}

async fn revocations(State(plane): Shared, headers: HeaderMap) -> Answer {
    plane.authenticate(&bearer(&headers)?, &challenge(&headers), Domain::Revocations)?;
    Ok(encode(plane.revocations()))
}

async fn catalog(State(plane): Shared, headers: HeaderMap, body: Bytes) -> Answer {
    let peer = plane.authenticate(&bearer(&headers)?, &challenge(&headers), Domain::Catalog)?;
    plane.note_catalog(peer, decode(body)?);
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// A client whose clock is off signs again with this date, so it must be the mesh's own.
async fn stamp(State(plane): Shared, mut response: Response) -> Response {
    let date = HeaderValue::try_from(httpdate::fmt_http_date(plane.now()));
    response.headers_mut().extend(date.map(|date| (header::DATE, date)));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn bearer(headers: &HeaderMap) -> Result<Token, Refusal> {
    let encoded = text(headers, header::AUTHORIZATION.as_str()).strip_prefix("Bearer ");
    let encoded =
        encoded.ok_or_else(|| (StatusCode::UNAUTHORIZED, "a bearer biscuit is required".into()))?;
    Token::from_base64(encoded).map_err(|denial| (StatusCode::BAD_REQUEST, denial.to_string()))
}

/// Whatever is missing or unreadable simply fails to verify.
fn challenge(headers: &HeaderMap) -> Challenge {
    Challenge {
        unix_ms: text(headers, names::CHALLENGE_TIME_HEADER).parse().unwrap_or_default(),
        signature: URL_SAFE_NO_PAD
            .decode(text(headers, names::CHALLENGE_SIGNATURE_HEADER))
            .unwrap_or_default(),
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn decode<M: Message + Default>(body: Bytes) -> Result<M, Refusal> {
    M::decode(body).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
}

fn encode(message: impl Message) -> Response {
    ([(header::CONTENT_TYPE, names::PROTOBUF_MEDIA_TYPE)], message.encode_to_vec()).into_response()
}
