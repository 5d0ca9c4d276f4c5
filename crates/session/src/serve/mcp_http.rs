//! MCP at `/mcp/<name>`, as Streamable HTTP. Each request is authorized by its head, and again by
//! the tool that it names. Each token has a server of its own, so no caller can use another's session.

mod sessions;

use std::{
    num::NonZeroUsize,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    StreamExt,
    future::{BoxFuture, ready},
    stream,
};
use http::{Method, Request, Response, StatusCode};
use http_body::Body as _;
use lru::LruCache;
use meshling_a2a_http::Body;
use meshling_authz::{Action, Denial};
use meshling_carrier::BodyError;
use meshling_identity::PeerId;
use meshling_mcp_relay::{
    Client, Gate, Refusal as McpRefusal, Step,
    server::{HttpServer, Proxy, Server},
};
use meshling_runtime::time::{Instant, sleep};
use meshling_wire::path::Route;
use parking_lot::Mutex;
use rmcp::model::Extensions;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use self::sessions::LocalSessions;
use super::{
    Caller, Inbound, Served,
    http::{Claim, NOT_FOUND, Refusal, action},
    work::Work,
};

const MAX_CALLERS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// A caller can make any number of tokens, and must not push out the others.
const MAX_TOKENS_OF_A_CALLER: usize = 128;
const IDLE_LIMIT: Duration = Duration::from_mins(15);
/// Clients that are given a base URL add `/mcp` themselves.
const PATHS: [&str; 3] = ["/", "/mcp", "/mcp/"];

/// The one that called least recently makes room, and opens its sessions anew.
pub(super) struct HttpCallers(Mutex<LruCache<Claim, Arc<Endpoint>>>);

/// A response in progress holds a clone.
struct Endpoint {
    server: HttpServer,
    holder: PeerId,
    used_at: Mutex<Instant>,
    ended: CancellationToken,
}

impl Default for HttpCallers {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_CALLERS).into())
    }
}

impl Inbound {
    /// `caller` has been allowed to set up a session. Boxed, so that other requests do not carry
    /// this future around.
    pub(super) fn answer_mcp_over_http(
        self: &Arc<Self>,
        served: Arc<Served>,
        claim: Claim,
        caller: Caller,
        route: Route,
        request: Request<Body>,
        permit: OwnedSemaphorePermit,
    ) -> BoxFuture<'_, Result<Response<Body>, Refusal>> {
        Box::pin(async move {
            if !PATHS.contains(&route.backend_path()) {
                return Err(NOT_FOUND);
            }
            let action = action(request.method(), &route, route.backend_path());
            let is_post = request.method() == Method::POST;
            let gate = HttpGate { inbound: self.clone(), served, claim, action, is_post };
            let endpoint = gate.endpoint(caller);
            let answer = endpoint.server.answer_gated("", request, &gate).await;
            let response = answer.map_err(|refusal| match refusal {
                McpRefusal::Stopped => NOT_FOUND,
                _ => Refusal::new(StatusCode::FORBIDDEN, "Authorization failed"),
            })?;
            Ok(response.map(|body| endpoint.until_ended(body).holding((permit, endpoint))))
        })
    }
}

impl Endpoint {
    /// A caller that has lost its grant must hear no more on a stream that is still open.
    fn until_ended(&self, body: Body) -> Body {
        if body.size_hint().exact().is_some() {
            return body;
        }
        let ended = self.ended.clone();
        let chunks = body.into_stream().take_until(ended.clone().cancelled_owned());
        let cut = move || BodyError::Cut("the service has stopped, or the grant has lapsed".into());
        let ending = stream::iter([()])
            .filter_map(move |()| ready(ended.is_cancelled().then(|| Err(cut()))));
        Body::from_stream(chunks.chain(ending))
    }
}

#[derive(Clone)]
struct HttpGate {
    inbound: Arc<Inbound>,
    served: Arc<Served>,
    claim: Claim,
    action: Action,
    is_post: bool,
}

impl HttpGate {
    fn endpoint(&self, caller: Caller) -> Arc<Endpoint> {
        let holder = caller.peer_id();
        let start = || {
            let sessions =
                LocalSessions::new(self.inbound.clone(), &self.served, self.claim.peer, caller);
            let server = Server::new(Proxy::new(Client::new(sessions)))
                .with_message_limit(self.inbound.tuning.message_limit);
            let ended = CancellationToken::new();
            let endpoint = Arc::new(Endpoint {
                server: server.into_http(),
                holder,
                used_at: Instant::now().into(),
                ended,
            });
            self.inbound.host.spawn(self.clone().watch_over(Arc::downgrade(&endpoint)));
            endpoint
        };
        let mut callers = self.served.http_callers.0.lock();
        if !callers.contains(&self.claim) {
            let own = callers.iter().filter(|(_, endpoint)| endpoint.holder == holder);
            if let Some(oldest) =
                own.map(|(claim, _)| claim.clone()).nth(MAX_TOKENS_OF_A_CALLER - 1)
            {
                callers.pop(&oldest);
            }
        }
        let endpoint = callers.get_or_insert(self.claim.clone(), start).clone();
        *endpoint.used_at.lock() = Instant::now();
        endpoint
    }

    async fn watch_over(self, endpoint: Weak<Endpoint>) {
        tokio::select! {
            () = self.served.clone().drained() => {}
            () = self.idle_or_lapsed(&endpoint) => {}
        }
        let Some(endpoint) = endpoint.upgrade() else { return };
        endpoint.ended.cancel();
        let mut callers = self.served.http_callers.0.lock();
        if callers.peek(&self.claim).is_some_and(|kept| Arc::ptr_eq(kept, &endpoint)) {
            callers.pop(&self.claim);
        }
    }

    async fn idle_or_lapsed(&self, endpoint: &Weak<Endpoint>) {
        loop {
            sleep(self.inbound.tuning.upkeep_period()).await;
            let is_in_use = endpoint.strong_count() > 1;
            let is_recent = |kept: Arc<Endpoint>| kept.used_at.lock().elapsed() < IDLE_LIMIT;
            if !is_in_use && !endpoint.upgrade().is_some_and(is_recent) {
                return;
            }
            let decided =
                self.inbound.decide(&self.claim, self.action.clone().with_mcp_set_up()).await;
            if decided.is_err_and(|denial| !matches!(denial, Denial::Limit(_))) {
                return;
            }
        }
    }
}

impl Gate for HttpGate {
    type Pass = Option<Work>;

    async fn admit(&self, step: Step<'_>, _: &mut Extensions) -> Result<Self::Pass, McpRefusal> {
        let since = Instant::now();
        let action = match step {
            Step::SetUp | Step::Aside => None,
            Step::Tool(tool) => Some(self.action.clone().with_tool(tool)),
            _ => Some(self.action.clone().with_other_mcp_method()),
        };
        if let Some(action) = action {
            self.inbound.decide(&self.claim, action).await.map_err(|_| McpRefusal::Denied)?;
        }
        if self.served.stopping.is_cancelled() {
            return Err(McpRefusal::Stopped);
        }
        // The stream that a GET opens never ends by itself, so stopping does not wait for it.
        Ok(self.is_post.then(|| {
            self.served.begin(match step {
                Step::Tool(tool) => {
                    Some(self.inbound.report(&self.served, tool, self.claim.peer, since))
                }
                _ => None,
            })
        }))
    }
}
