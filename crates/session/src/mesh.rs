use std::{fmt, sync::Arc};

use meshling_a2a_http::IntoBackend;
use meshling_authz::{Task, Token, Verified};
use meshling_enroll::{Credential, Enrollment};
use meshling_host::address;
use meshling_identity::PeerId;
use meshling_mcp_relay::Upstream;
use meshling_wire::{DirectoryKey, Labels, ServiceType};
use tokio::sync::watch;

use crate::{
    Addressee, Builder, Error, Explanation, HttpClient, Listing, Offer, Peer, Status, Survey,
    SyncReport, call::Outbound, directory::PROVIDER_LIMIT, keep_alive::KeepAlive, layers::Layers,
    platform::ServerHandler, serve::Handle,
};

/// A member of an Agent Mesh.
///
/// It is a cheap clone. The member stays on the mesh until [`close`](Self::close), or until the
/// last handle is dropped, counting the clients and [`Serving`](crate::Serving)s made from it.
#[derive(Clone)]
pub struct Mesh {
    layers: Arc<Layers>,
    outbound: Outbound,
}

/// Tasks hold the layers, and only handles hold this.
struct Owner(Arc<Layers>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Mesh {
    /// The most providers that one lookup gives. A router has no way to ask for the rest.
    pub const LOOKUP_LIMIT: usize = PROVIDER_LIMIT;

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
        self.outbound.mcp(service).await
    }

    /// The tools of a service on one particular peer. The empty service is that peer's catalog.
    pub async fn mcp_at(
        &self,
        peer: impl Into<Peer>,
        service: &str,
    ) -> Result<meshling_mcp_relay::Client, Error> {
        self.outbound.mcp_at(peer.into(), service).await
    }

    /// An agent by its name, such as `a2a://helper`, or the `a2a://agent` of a peer. Calls by name
    /// stay with one provider, and move to another when it goes.
    pub fn agent(&self, agent: impl Into<Addressee>) -> meshling_a2a_http::Client {
        agent.into().client(&self.outbound)
    }

    /// An agent, such as `a2a://helper`, on one particular peer.
    pub fn agent_at(&self, peer: impl Into<Peer>, service: &str) -> meshling_a2a_http::Client {
        Addressee::new(Some(peer.into()), service).client(&self.outbound)
    }

    /// HTTP to the `a2a`, `inference` and `egress` services of other members.
    pub fn http(&self) -> HttpClient {
        HttpClient::new(self.outbound.clone())
    }

    /// Answers A2A requests for `a2a://<name>` with a [`tower::Service`], or by forwarding them to
    /// a URL. Each has been authorized, and has its [`Caller`](crate::Caller) in its extensions
    /// and in the `X-Peer-Id` header.
    pub fn accept_a2a<Kind>(&self, name: &str, backend: impl IntoBackend<Kind>) -> Offer {
        Offer::http(self.serving(), ServiceType::A2a, name, backend)
    }

    /// Serves a model behind an OpenAI-style API as `inference://<name>`. Its paths start
    /// with `/v1`, which a URL to forward to must therefore leave out.
    pub fn serve_inference<Kind>(&self, name: &str, backend: impl IntoBackend<Kind>) -> Offer {
        Offer::http(self.serving(), ServiceType::Inference, name, backend)
    }

    /// Serves `handler`'s tools as `mcp://<name>`, with a clone of it for each session. Each
    /// request has been authorized, and has its [`Caller`](crate::Caller) in its extensions.
    ///
    /// In a browser the handler must be [`Functions`](meshling_mcp_relay::Functions).
    pub fn serve_mcp(&self, name: &str, handler: impl ServerHandler + Clone) -> Offer {
        Offer::mcp(self.serving(), name, handler)
    }

    /// Serves an MCP server in another process as `mcp://<name>`, with a session for each caller's.
    pub fn forward_mcp(&self, name: &str, upstream: Upstream) -> Offer {
        Offer::upstream(self.serving(), name, upstream)
    }

    /// Up to [100](Self::LOOKUP_LIMIT) members that have announced a service, such as `mcp://calc`, or any service of a
    /// type, such as `mcp`. Anyone may be listed; a provider is verified when it is called.
    pub async fn discover(&self, service_or_type: &str) -> Result<Vec<Peer>, Error> {
        let key = match service_or_type.parse() {
            Ok(kind) => DirectoryKey::service_type(kind),
            Err(_) => DirectoryKey::service(&service_or_type.parse()?),
        };
        self.outbound.discover(&key).await
    }

    /// The services of one type, such as `a2a`, on up to [100](Self::LOOKUP_LIMIT) providers, in order
    /// of name. A provider whose catalog cannot be read is left out.
    pub async fn browse(&self, kind: &str) -> Result<Vec<Listing>, Error> {
        self.outbound.browse(kind.parse()?).await
    }

    /// The services of every type that other members have announced, and the providers whose catalogs could not be read.
    pub async fn survey(&self) -> Result<Survey, Error> {
        self.outbound.survey().await
    }

    /// Whether this handle may call `target`, and if not, which grant is missing on which side. Providers are
    /// asked for their credentials, and nothing is called. If any provider would do, it is allowed.
    ///
    /// `target` is `mcp://kb`, or with a tool `mcp://kb/search`. For another type it is a POST, to the path
    /// that follows the service's name if there is one. An agent with none also needs its card to be readable.
    pub async fn explain(&self, target: &str) -> Result<Explanation, Error> {
        self.outbound.explain(None, target).await
    }

    /// Explains a call to one particular peer, which need not have announced the service. `target` is as for
    /// [`explain`](Self::explain), or `system://mesh.catalog`.
    pub async fn explain_at(
        &self,
        peer: impl Into<Peer>,
        target: &str,
    ) -> Result<Explanation, Error> {
        self.outbound.explain(Some(peer.into()), target).await
    }

    /// What one peer has announced and is granted publishing, up to 256 services. The policy must
    /// grant this member `system://mesh.catalog`.
    pub async fn services_of(&self, peer: impl Into<Peer>) -> Result<Vec<Listing>, Error> {
        self.outbound.services_of(peer.into()).await
    }

    /// Exchanges credentials with `peer`, and returns what its own attests.
    pub async fn authenticate(&self, peer: impl Into<Peer>) -> Result<Verified, Error> {
        self.layers.providers.authenticate(&peer.into()).await
    }

    /// A handle whose MCP clients have these [handlers](meshling_mcp_relay::Client::with_handlers) from the
    /// start, so that no session is opened without them.
    #[must_use]
    pub fn with_handlers(&self, handlers: meshling_mcp_relay::Handlers) -> Self {
        self.calling(self.outbound.with_handlers(handlers))
    }

    /// A handle whose MCP clients each hold one session, for a server that keeps state in it. The
    /// session outlasts idle time and key rotations. When it does end, the next request fails with
    /// [`SessionReplaced`](meshling_mcp_relay::Error::SessionReplaced) and is not sent.
    ///
    /// A Go node has 16 sessions for all the callers of a command, so drop such a client when done.
    #[must_use]
    pub fn stateful(&self) -> Self {
        self.calling(self.outbound.stateful())
    }

    /// A handle that calls only providers with these labels, besides any that this one requires.
    #[must_use]
    pub fn requiring(&self, labels: impl Into<Labels>) -> Self {
        self.calling(self.outbound.requiring(labels.into()))
    }

    /// A handle whose calls can do only what `task` allows, for handing to a sub-task. Its token
    /// is not renewed, and ends no later than this member's present credential.
    pub fn attenuate(&self, task: &Task) -> Result<Self, Error> {
        let now = self.layers.trust.member().clock().now();
        Ok(self.with_token(self.token().attenuate(task, self.credential().trusted_keys(), now)?))
    }

    /// A handle with the same rights, whose token cannot be narrowed any further.
    pub fn seal(&self) -> Result<Self, Error> {
        Ok(self.with_token(self.token().seal(self.credential().trusted_keys())?))
    }

    /// A handle whose calls show `token`, which was issued to this member or narrowed from its own.
    #[must_use]
    pub fn with_token(&self, token: Token) -> Self {
        self.calling(self.outbound.showing(token))
    }

    /// A handle whose calls have the rights of the user whose JWT this is, and none of this member's.
    /// Its token lasts an hour at most, so ask for a handle for each piece of work: tokens are kept,
    /// and the control plane is asked only for one that is new or near its end.
    ///
    /// A handle that has been narrowed cannot do this, since the user's token would be wider.
    pub async fn on_behalf_of(&self, jwt: &str) -> Result<Self, Error> {
        if self.outbound.has_own_token() {
            return Err(Error::Invalid(
                "only a handle with the member's own credential can act for a user".into(),
            ));
        }
        Ok(self.calling(self.outbound.on_behalf_of(jwt).await?))
    }

    /// The token that this handle's calls show.
    pub fn token(&self) -> Token {
        self.outbound.token()
    }

    /// The name that other members call this one by.
    pub fn peer_id(&self) -> PeerId {
        self.layers.host.peer_id()
    }

    /// How this member stands now.
    pub fn status(&self) -> Status {
        self.layers.status.current()
    }

    /// The status as it changes. Let go of each borrow quickly: the member waits for it.
    pub fn watch(&self) -> watch::Receiver<Status> {
        self.layers.status.watch()
    }

    /// This member's own credential as it is now, whatever this handle was narrowed to.
    pub fn credential(&self) -> Arc<Credential> {
        self.layers.trust.member().credential()
    }

    /// The multiaddrs that this member listens on.
    pub fn direct_addresses(&self) -> Vec<String> {
        let listening = self.layers.host.listen_addresses().into_iter();
        listening
            .filter_map(|bound| Some(address::with_peer(bound, self.peer_id())?.to_string()))
            .collect()
    }

    /// The peers that have shown this member a credential that is still good, up to the last 4,096.
    pub fn authenticated_peers(&self) -> Vec<PeerId> {
        self.layers.trust.callers()
    }

    /// Pulls keys, bans, routers and policy now. A member also does so by itself.
    pub async fn sync(&self) -> SyncReport {
        self.layers.pull().await
    }

    /// Withdraws what this member has announced, [drains](meshling_a2a_http::Agent::drain) its
    /// agents, gives the requests that it is answering 5 s, closes its connections and gives up its
    /// state directory. Every handle is closed, and closing twice does no harm.
    pub async fn close(&self) {
        self.layers.close().await;
    }

    pub(crate) fn new(layers: Layers) -> Self {
        let layers = Arc::new(layers);
        let keep_alive = KeepAlive::new(Owner(layers.clone()));
        Self { outbound: Outbound::new(layers.calling.clone(), keep_alive), layers }
    }

    pub(crate) fn layers(&self) -> &Arc<Layers> {
        &self.layers
    }

    fn calling(&self, outbound: Outbound) -> Self {
        Self { layers: self.layers.clone(), outbound }
    }

    fn serving(&self) -> Handle {
        Handle::new(self.layers.serving.clone(), self.outbound.keep_alive())
    }
}

impl fmt::Debug for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mesh").field("peer_id", &self.peer_id()).finish_non_exhaustive()
    }
}
