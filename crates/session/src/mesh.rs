use std::{fmt, sync::Arc};

use meshling_a2a_http::IntoBackend;
use meshling_authz::{Task, Token, Verified};
use meshling_enroll::{Credential, Enrollment};
use meshling_host::address;
use meshling_identity::PeerId;
use meshling_mcp_relay::Upstream;
use meshling_wire::{DirectoryKey, Labels, ServiceType};
use rmcp::ServerHandler;
use tokio::sync::watch;

use crate::{
    Addressee, Builder, Error, HttpClient, Offer, Peer, Status, SyncReport,
    call::{self, Scope},
    node::Node,
};

/// A member of an Agent Mesh.
///
/// It is a cheap clone. The member stays on the mesh until [`close`](Self::close), or until the
/// last handle is dropped, counting the clients and [`Serving`](crate::Serving)s made from it.
#[derive(Clone)]
pub struct Mesh {
    owner: Arc<Owner>,
    pub(crate) scope: Scope,
}

/// Tasks hold the node, and only handles hold this.
struct Owner(Arc<Node>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Mesh {
    /// Prepares to join the mesh whose control plane is at `url`.
    pub fn builder(url: impl Into<String>) -> Builder {
        Enrollment::new(url).into()
    }

    /// Prepares to join the mesh that the `AGENTMESH_*` variables describe, as listed at
    /// [`Enrollment::from_env`].
    pub fn from_env() -> Result<Builder, Error> {
        Ok(Enrollment::from_env()?.into())
    }

    /// The tools of a service such as `mcp://calc`, or just `calc`. This finds its providers and verifies one.
    /// When that one goes, later calls move to another.
    pub async fn mcp(&self, service: &str) -> Result<meshling_mcp_relay::Client, Error> {
        call::mcp::by_name(self, service).await
    }

    /// The tools of a service on one particular peer. The empty service is that peer's catalog.
    pub async fn mcp_at(
        &self,
        peer: impl Into<Peer>,
        service: &str,
    ) -> Result<meshling_mcp_relay::Client, Error> {
        call::mcp::at_peer(self, peer.into(), service).await
    }

    /// An agent by its name, such as `a2a://helper`, or the `a2a://agent` of a peer. Calls by name
    /// stay with one provider, and move to another when it goes.
    pub fn agent(&self, agent: impl Into<Addressee>) -> meshling_a2a_http::Client {
        agent.into().client(self)
    }

    /// An agent, such as `a2a://helper`, on one particular peer.
    pub fn agent_at(&self, peer: impl Into<Peer>, service: &str) -> meshling_a2a_http::Client {
        Addressee::new(Some(peer.into()), service).client(self)
    }

    /// HTTP to the `a2a`, `inference` and `egress` services of other members.
    pub fn http(&self) -> HttpClient {
        HttpClient::new(self.clone())
    }

    /// Answers A2A requests for `a2a://<name>` with a [`tower::Service`], or by forwarding them to
    /// a URL. Each has been authorized, and has its [`Caller`](crate::Caller) in its extensions
    /// and in the `X-Peer-Id` header.
    pub fn accept_a2a<Kind>(&self, name: &str, backend: impl IntoBackend<Kind>) -> Offer {
        Offer::http(self, ServiceType::A2a, name, backend)
    }

    /// The same for a model behind an OpenAI-style API, as `inference://<name>`. Its paths start
    /// with `/v1`, which a URL to forward to must therefore leave out.
    pub fn serve_inference<Kind>(&self, name: &str, backend: impl IntoBackend<Kind>) -> Offer {
        Offer::http(self, ServiceType::Inference, name, backend)
    }

    /// Serves `handler`'s tools as `mcp://<name>`, with a clone of it for each session. Each
    /// request has been authorized, and has its [`Caller`](crate::Caller) in its extensions.
    pub fn serve_mcp(&self, name: &str, handler: impl ServerHandler + Clone) -> Offer {
        Offer::mcp(self, name, handler)
    }

    /// The same for a server in another process.
    pub fn forward_mcp(&self, name: &str, upstream: Upstream) -> Offer {
        Offer::upstream(self, name, upstream)
    }

    /// Up to 20 members that have announced a service, such as `mcp://calc`, or any service of a
    /// type, such as `mcp`. Anyone may be listed; a provider is verified when it is called.
    pub async fn discover(&self, service_or_type: &str) -> Result<Vec<Peer>, Error> {
        let key = match service_or_type.parse() {
            Ok(kind) => DirectoryKey::service_type(kind),
            Err(_) => DirectoryKey::service(&service_or_type.parse()?),
        };
        self.node().find_providers(&key).await
    }

    /// Exchanges credentials with `peer`, and returns what its own attests.
    pub async fn authenticate(&self, peer: impl Into<Peer>) -> Result<Verified, Error> {
        let node = self.node();
        node.authenticate(&node.connect(&peer.into()).await?).await
    }

    /// A handle whose MCP clients have these [handlers](meshling_mcp_relay::Client::with_handlers) from the
    /// start, so that no session is opened without them.
    #[must_use]
    pub fn with_handlers(&self, handlers: meshling_mcp_relay::Handlers) -> Self {
        let mut handle = self.clone();
        handle.scope.handlers = handlers;
        handle
    }

    /// A handle that calls only providers with these labels, besides any that this one requires.
    #[must_use]
    pub fn requiring(&self, labels: impl Into<Labels>) -> Self {
        Self { owner: self.owner.clone(), scope: self.scope.requiring(labels.into()) }
    }

    /// A handle whose calls can do only what `task` allows, for handing to a sub-task. Its token
    /// is not renewed, and ends no later than this member's present credential.
    pub fn attenuate(&self, task: &Task) -> Result<Self, Error> {
        let now = self.node().member.clock().now();
        Ok(self.with_token(self.token().attenuate(task, self.credential().trusted_keys(), now)?))
    }

    /// A handle with the same rights, whose token cannot be narrowed any further.
    pub fn seal(&self) -> Result<Self, Error> {
        Ok(self.with_token(self.token().seal(self.credential().trusted_keys())?))
    }

    /// A handle whose calls show `token`, which was issued to this member or narrowed from its own.
    #[must_use]
    pub fn with_token(&self, token: Token) -> Self {
        Self { owner: self.owner.clone(), scope: self.scope.showing(token) }
    }

    /// The token that this handle's calls show.
    pub fn token(&self) -> Token {
        self.scope.token().unwrap_or_else(|| self.node().own_token())
    }

    /// The name that other members call this one by.
    pub fn peer_id(&self) -> PeerId {
        self.node().member.peer_id()
    }

    /// How this member stands now.
    pub fn status(&self) -> Status {
        self.node().status.borrow().clone()
    }

    /// The status as it changes. Let go of each borrow quickly: the member waits for it.
    pub fn watch(&self) -> watch::Receiver<Status> {
        self.node().status.subscribe()
    }

    /// This member's own credential as it is now, whatever this handle was narrowed to.
    pub fn credential(&self) -> Arc<Credential> {
        self.node().member.credential()
    }

    /// The multiaddrs that this member listens on.
    pub fn direct_addresses(&self) -> Vec<String> {
        let listening = self.node().host.listen_addresses().into_iter();
        listening
            .filter_map(|bound| Some(address::with_peer(bound, self.peer_id())?.to_string()))
            .collect()
    }

    /// The peers that have shown this member a credential that is still good, up to the last 4,096.
    pub fn authenticated_peers(&self) -> Vec<PeerId> {
        self.node().trust.callers()
    }

    /// Pulls keys, bans, routers and policy now. A member also does so by itself.
    pub async fn sync(&self) -> SyncReport {
        self.node().pull().await
    }

    /// Withdraws what this member has announced, gives the requests that it is answering 5 s,
    /// closes its connections and gives up its state directory. Every handle is closed, and
    /// closing twice does no harm.
    pub async fn close(&self) {
        self.node().close().await;
    }

    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self { owner: Arc::new(Owner(node)), scope: Scope::default() }
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.owner.0
    }
}

impl fmt::Debug for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mesh").field("peer_id", &self.peer_id()).finish_non_exhaustive()
    }
}
