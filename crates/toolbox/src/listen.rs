//! The toolbox on a loopback port. Whoever can call it acts with all of this program's credentials,
//! so it takes a token, and turns away every web page that is not local.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, header};
use meshling_a2a_http::Listening;
use meshling_carrier::{Body, headers::bearer};
use subtle::ConstantTimeEq;
use url::{Host, Url};

use crate::{Error, Toolbox, models::Problem};

const SHORTEST_TOKEN: usize = 16;

impl Toolbox {
    /// Answers on a loopback `address`: MCP at `/mcp`, and the [models](Self::models) at `/v1`.
    /// A harness of 2026-07-28 has no session, so it gets sessions of its own only at `/mcp/<its name>`.
    /// Each request must carry `token`, of 16 characters or more, as its bearer.
    pub async fn serve_http(&self, address: &str, token: &str) -> Result<Listening, Error> {
        let routes = self.routes(token);
        let unable = |error| Error::Serve(format!("could not listen on {address}: {error}"));
        let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(unable)?.collect();
        if !addresses.iter().all(|address| address.ip().is_loopback()) {
            return Err(Error::Serve(format!(
                "{address} is not a loopback address, such as 127.0.0.1:8080"
            )));
        }
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Serve(format!(
                "the token must be {SHORTEST_TOKEN} or more ASCII characters, with no space"
            )));
        }
        Listening::on(&addresses[..], routes).await.map_err(unable)
    }

    fn routes(&self, token: &str) -> Router {
        let server = self.server().into_http();
        let mcp = tower::service_fn(move |request: Request| {
            let server = server.clone();
            async move {
                let name =
                    request.uri().path().strip_prefix("/mcp/").filter(|name| !name.is_empty());
                Ok::<_, Infallible>(match name.map(str::to_owned) {
                    Some(name) => server.answer_named(&name, request.map(Body::new)).await,
                    None => server.answer(request.map(Body::new)).await,
                })
            }
        });
        let models = self.models();
        let v1 = tower::service_fn(move |request: Request| {
            let models = models.clone();
            async move { Ok::<_, Infallible>(models.send(request.map(Body::new)).await) }
        });
        ["/", "/mcp", "/mcp/", "/mcp/{name}"]
            .into_iter()
            .fold(Router::new(), |router, path| router.route_service(path, mcp.clone()))
            .nest_service("/v1", v1)
            .layer(from_fn_with_state(Arc::<str>::from(token), guard))
    }
}

async fn guard(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    if !is_local(headers) {
        let problem =
            Problem::new(StatusCode::FORBIDDEN, "forbidden", "the Host or Origin is not loopback");
        return problem.into_response().into_response();
    }
    if !bearer(headers).is_some_and(|shown| shown.as_bytes().ct_eq(token.as_bytes()).into()) {
        let problem = Problem::new(
            StatusCode::UNAUTHORIZED,
            "invalid_api_key",
            "send this server's token as the bearer",
        );
        return ([(header::WWW_AUTHENTICATE, "Bearer")], problem.into_response()).into_response();
    }
    next.run(request).await
}

/// A page that has pointed its own name at this machine still sends that name.
fn is_local(headers: &HeaderMap) -> bool {
    let is_loopback = |url: &str| match Url::parse(url).as_ref().ok().and_then(Url::host) {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    text(header::HOST).is_some_and(|host| is_loopback(&format!("http://{host}")))
        && text(header::ORIGIN).is_none_or(is_loopback)
}
