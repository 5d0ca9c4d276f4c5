//! A router's door for callers from outside the mesh: `/ingress/<peer>/<type>/<name>/…`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use meshling_a2a_http::{
    AgentCard, Body, BoxError, CARD_PATH, MAX_CARD, http1::text_response, rewrite,
};
use meshling_authz::{Action, AllowList, Request as Asking, Token};
use meshling_carrier::headers::{bearer, remove_hop_by_hop};
use meshling_identity::PeerId;
use meshling_wire::{
    Service, ServiceType,
    names::{
        BISCUIT_HEADER, INGRESS_CALLER_HEADER, INGRESS_HEADER, INGRESS_PROTOCOL, MESH_HEADER_PREFIX,
    },
    path::Route,
    pb::IngressAuthMode,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;

use super::Router;

pub(super) const PREFIX: &str = "/ingress";
const MAX_BODY: usize = 32 * 1024 * 1024;
const MAX_IDLE_STREAMS: usize = 16;
const HEAD_TIMEOUT: Duration = Duration::from_mins(5);

type Refusal = (StatusCode, String);

/// The streams to each provider, which carry one request after another.
#[derive(Default)]
pub(super) struct Streams(Mutex<HashMap<PeerId, Vec<SendRequest<Body>>>>);

impl Router {
    pub(super) async fn answer_outsider(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        self.let_in(request).await.unwrap_or_else(|(status, text)| {
            let mut response = text_response(status, &text);
            if status == StatusCode::UNAUTHORIZED {
                response
                    .headers_mut()
                    .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            response
        })
    }

    async fn let_in(&self, request: Request<Body>) -> Result<Response<Body>, Refusal> {
        let (mut head, body) = request.into_parts();
        let (peer, route, service) = parse(head.uri.path()).ok_or_else(|| {
            (StatusCode::BAD_REQUEST, format!("The path must be {PREFIX}/<peer>/<type>/<name>/…"))
        })?;
        let authority = &self.blueprint.authority;
        let ingress = self.blueprint.directory.ingress(&service, peer, authority.now());
        let ingress = ingress.ok_or((StatusCode::NOT_FOUND, "Service not found".into()))?;
        let (provider, its_token) = self
            .admitted
            .shown(peer)
            .ok_or_else(|| bad_gateway("the provider is not at this router"))?;
        authority.check_ingress(&provider, &service, ingress.auth_mode()).map_err(forbidden)?;

        let is_edge = ingress.auth_mode() != IngressAuthMode::Passthrough;
        let is_card = route.kind == ServiceType::A2a
            && head.method == Method::GET
            && matches!(route.backend_path(), "/" | CARD_PATH);
        let mut vouching = vec![
            (
                BISCUIT_HEADER,
                self.own_token().ok_or_else(|| bad_gateway("no credential"))?.to_base64(),
            ),
            (INGRESS_HEADER, if is_edge { "edge" } else { "passthrough" }.into()),
            (header::HOST.as_str(), peer.to_string()),
        ];
        if is_edge && !is_card {
            let token = bearer(&head.headers).and_then(|token| token.parse::<Token>().ok());
            let token = token
                .ok_or((StatusCode::UNAUTHORIZED, "Send a task token as a bearer token".into()))?;
            let mut action =
                Action::http(&service.to_string(), head.method.as_str(), &route.readings().0);
            // The provider reads the body, and decides on the tool.
            if route.kind == ServiceType::Mcp {
                action = action.with_mcp_set_up();
            }
            let asking = Asking::bearer(
                &token,
                self.peer_id(),
                action,
                AllowList::parse(&ingress.allow).map_err(forbidden)?,
            );
            let caller = authority.authorizer_for(&its_token).authorize(&asking, authority.now());
            caller.and_then(|caller| authority.check_standing(&caller)).map_err(forbidden)?;
            vouching.push((INGRESS_CALLER_HEADER, token.to_base64()));
        }

        let asked = head.headers.clone();
        remove_hop_by_hop(&mut head.headers);
        let is_withheld = |name: &str| {
            name.starts_with(MESH_HEADER_PREFIX)
                || (is_edge && name == header::AUTHORIZATION)
                || (is_card && name != header::AUTHORIZATION)
        };
        for name in asked.keys().filter(|name| is_withheld(name.as_str())) {
            head.headers.remove(name);
        }
        for (name, value) in vouching {
            head.headers.insert(name, value.try_into().map_err(bad_gateway)?);
        }
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let below = if is_card { CARD_PATH.into() } else { route.rest + &query };
        head.uri = format!("/{}/{}{below}", route.kind, route.name).parse().map_err(bad_gateway)?;
        let body =
            body.received(MAX_BODY).await.map_err(|(status, error)| (status, error.to_string()))?;

        let response =
            timeout(HEAD_TIMEOUT, self.forward(peer, Request::from_parts(head, body.into()))).await;
        let (mut head, body) = response.map_err(bad_gateway)?.map_err(bad_gateway)?.into_parts();
        remove_hop_by_hop(&mut head.headers);
        if !is_card || head.status != StatusCode::OK {
            return Ok(Response::from_parts(head, body));
        }
        let base = format!("{}/{peer}/{}/{}", self.ingress_url, route.kind, route.name);
        let card = public_card(body, &base, is_edge).await.map_err(bad_gateway)?;
        Ok(rewrite::respond(&card, &head.headers, &asked))
    }

    async fn forward(
        &self,
        peer: PeerId,
        request: Request<Body>,
    ) -> Result<Response<Body>, BoxError> {
        let idle = self.streams.0.lock().get_mut(&peer).and_then(|streams| {
            streams.retain(|stream| !stream.is_closed());
            Some(streams.swap_remove(streams.iter().position(SendRequest::is_ready)?))
        });
        let mut sender = match idle {
            Some(sender) => sender,
            None => {
                let connection = self.host.connection(peer).ok_or("the provider has gone")?;
                let stream = connection.open(INGRESS_PROTOCOL).await?.detecting_resets();
                let (sender, driver) = handshake(TokioIo::new(stream)).await?;
                self.host.spawn(async { drop(driver.await) });
                sender
            }
        };
        let response = sender.send_request(request).await?;
        let mut streams = self.streams.0.lock();
        let kept = streams.entry(peer).or_default();
        kept.extend((kept.len() < MAX_IDLE_STREAMS).then_some(sender));
        Ok(response.map(Body::new))
    }
}

fn parse(path: &str) -> Option<(PeerId, Route, Service)> {
    let below = path.strip_prefix(PREFIX)?.strip_prefix('/')?;
    let (peer, rest) = below.split_at(below.find('/')?);
    let route = Route::parse(rest).ok()?;
    let service = Service::new(route.kind, &route.name).ok()?;
    Some((peer.parse().ok()?, route, service))
}

async fn public_card(body: Body, base: &str, is_edge: bool) -> Result<AgentCard, BoxError> {
    let card = rewrite::rebased(AgentCard::from_json(&body.bytes(MAX_CARD).await?)?, base)?;
    if !is_edge {
        return Ok(card);
    }
    let scheme = json!({"httpAuthSecurityScheme": {"scheme": "bearer", "bearerFormat": "Biscuit"}});
    Ok(card
        .with("securitySchemes", json!({"bearer": scheme}))
        .with("securityRequirements", json!([{"schemes": {"bearer": {}}}])))
}

fn forbidden(reason: impl ToString) -> Refusal {
    tracing::warn!(reason = reason.to_string(), "the router refused an outside request");
    (StatusCode::FORBIDDEN, "Forbidden".into())
}

fn bad_gateway(reason: impl std::fmt::Display) -> Refusal {
    (StatusCode::BAD_GATEWAY, format!("Bad Gateway: {reason}"))
}
