use std::sync::Arc;

use futures::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    future::{BoxFuture, ready},
    stream::{self, BoxStream},
};
use http::Request;
use meshling_carrier::{Body, CarrierError, Outcome};
use meshling_session::{
    self as session, Denial, HttpClient, Listing, Mesh, Peer, Service, ServiceType, Status, Token,
};
use tokio::sync::{OnceCell, SetOnce};

use super::{Notice, Source, discovery, each};
use crate::{
    Error, Group, ModelServer,
    group::{Kind, connect},
    models::Ineligible,
};

/// A mesh as a source, with more to choose than a [`Mesh`] has. Made from a builder, it joins in the
/// background and tries again, so a mesh that is down holds up nothing else.
#[derive(Clone, Debug)]
pub struct MeshSource {
    builder: Option<session::Builder>,
    token: Option<Token>,
    joining: Arc<OnceCell<()>>,
    mesh: Arc<SetOnce<Mesh>>,
    is_progressive: bool,
    only: Option<Service>,
}

impl MeshSource {
    /// Offers six tools that search the mesh and call what they find, in place of the mesh's own.
    /// Filters and pins then apply to those six, and not to what they reach.
    #[must_use]
    pub fn progressive(self) -> Self {
        Self { is_progressive: true, ..self }
    }

    /// Offers this one service. It reads no catalog, so a token for that service alone is enough.
    #[must_use]
    pub fn only(self, service: Service) -> Self {
        Self { only: Some(service), ..self }
    }

    /// Joins with `builder`, and then shows providers `token`, as [`Mesh::with_token`] does.
    pub fn with_token(builder: session::Builder, token: Token) -> Self {
        Self { token: Some(token), ..builder.into() }
    }

    /// The member, once it has joined.
    pub async fn joined(&self) -> Result<&Mesh, session::Error> {
        if let Some(builder) = &self.builder {
            let narrowed = |mesh: Mesh| {
                self.token.iter().fold(mesh, |mesh, token| mesh.with_token(token.clone()))
            };
            let join = || builder.clone().join().map_ok(|mesh| drop(self.mesh.set(narrowed(mesh))));
            self.joining.get_or_try_init(join).await?;
        }
        Ok(self.mesh.wait().await)
    }

    fn once_joined<'a, T: 'a>(
        &'a self,
        then: fn(&'a Mesh) -> BoxStream<'a, Result<T, Error>>,
    ) -> BoxStream<'a, Result<T, Error>> {
        self.joined().map_ok(then).map_err(failed).try_flatten_stream().boxed()
    }
}

impl From<session::Builder> for MeshSource {
    fn from(builder: session::Builder) -> Self {
        Self {
            builder: Some(builder),
            token: None,
            joining: Arc::default(),
            mesh: Arc::default(),
            is_progressive: false,
            only: None,
        }
    }
}

impl From<Mesh> for MeshSource {
    fn from(mesh: Mesh) -> Self {
        Self {
            builder: None,
            token: None,
            joining: Arc::default(),
            mesh: SetOnce::from(mesh).into(),
            is_progressive: false,
            only: None,
        }
    }
}

impl Source for MeshSource {
    fn name(&self) -> String {
        "mesh".into()
    }

    fn groups(&self) -> BoxStream<'_, Result<Group, Error>> {
        if self.is_progressive {
            let tools = Group {
                label: "mesh".into(),
                key: "mesh".into(),
                ..Group::functions(discovery::tools(self))
            };
            return stream::iter([Ok(tools)]).boxed();
        }
        if let Some(service) = &self.only {
            let groups = |mesh| stream::iter(group(mesh, service, String::new()).map(Ok));
            return self.joined().map_ok(groups).map_err(failed).try_flatten_stream().boxed();
        }
        self.once_joined(Source::groups)
    }

    fn changes(&self) -> BoxStream<'static, Notice> {
        let mesh = self.mesh.clone();
        async move { mesh.wait().await.changes() }.flatten_stream().boxed()
    }

    fn model_servers(&self) -> BoxStream<'_, Result<ModelServer, Error>> {
        self.once_joined(Source::model_servers)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.mesh.get().map_or(ready(()).boxed(), Source::close)
    }
}

/// Each tool of `mcp://calc` is `mesh_calc__<tool>`, and `a2a://helper` is `mesh_helper__ask`.
impl Source for Mesh {
    fn name(&self) -> String {
        "mesh".into()
    }

    fn groups(&self) -> BoxStream<'_, Result<Group, Error>> {
        let groups = catalogs(self, &["mcp", "a2a"]).map_ok(|(provider, catalog)| {
            let groups = match catalog {
                Ok(listings) => listings
                    .into_iter()
                    .filter_map(|listing| listed_group(self, listing))
                    .map(Ok)
                    .collect(),
                Err(error) => vec![Ok(unreadable(&provider, error))],
            };
            stream::iter(groups)
        });
        groups.try_flatten().boxed()
    }

    fn changes(&self) -> BoxStream<'static, Notice> {
        let gist =
            |status: &Status| (status.is_connected(), status.banned.clone(), status.policy_changes);
        let changes = stream::unfold(
            (self.watch(), gist(&self.status())),
            move |(mut status, before)| async move {
                let now = gist(&*status.wait_for(|status| gist(status) != before).await.ok()?);
                Some((Notice::default(), (status, now)))
            },
        );
        changes.boxed()
    }

    fn model_servers(&self) -> BoxStream<'_, Result<ModelServer, Error>> {
        let listings =
            catalogs(self, &["inference"]).and_then(|(_, catalog)| ready(catalog.map_err(failed)));
        let listings = listings.map_ok(|listings| stream::iter(listings).map(Ok)).try_flatten();
        let servers =
            listings.try_filter(|listing| ready(listing.service.kind() == ServiceType::Inference));
        servers.and_then(|listing| ready(model_server(self, listing))).boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Self::close(self).boxed()
    }
}

type Catalog = (Peer, Result<Vec<Listing>, session::Error>);

/// The catalog of each other member that has announced one of these types, as each comes in.
fn catalogs<'a>(mesh: &'a Mesh, kinds: &'a [&str]) -> BoxStream<'a, Result<Catalog, Error>> {
    let mut seen = std::collections::HashSet::from([mesh.peer_id()]);
    let providers = stream::select_all(kinds.iter().map(|kind| each(mesh.discover(kind))));
    let read = move |provider: Peer| async move {
        Ok((provider.clone(), mesh.services_of(provider).await))
    };
    providers
        .try_filter(move |provider| ready(seen.insert(provider.id())))
        .map_ok(read)
        .try_buffer_unordered(64)
        .boxed()
}

fn listed_group(
    mesh: &Mesh,
    Listing { service, description, provider, .. }: Listing,
) -> Option<Group> {
    Some(Group {
        list: Some(provider.id().to_string().into()),
        ..group(mesh, &service, description)?
    })
}

fn group(mesh: &Mesh, service: &Service, description: String) -> Option<Group> {
    let (mesh, name) = (mesh.clone(), service.to_string());
    let kind = match service.kind() {
        ServiceType::Mcp => {
            let client = Arc::new(OnceCell::new());
            Kind::Mcp(connect(move |_, handlers| {
                let mesh = mesh.with_handlers(handlers.clone());
                let name = name.clone();
                let client = client.clone();
                async move { client.get_or_try_init(|| mesh.mcp(&name)).await.cloned().map_err(failed) }
            }))
        }
        ServiceType::A2a => {
            let client = mesh.agent(&name);
            Kind::Agent { description, connect: connect(move |_, _| ready(Ok(client.clone()))) }
        }
        _ => return None,
    };
    // Two providers may describe one agent differently, and must not take turns at it.
    Some(Group {
        stamp: String::new(),
        ..Group::new(&format!("mesh:{service}"), &format!("mesh_{}", service.name()), kind)
    })
}

fn unreadable(provider: &Peer, error: session::Error) -> Group {
    let (name, peer) = (format!("mesh:{}", provider.id()), provider.id().to_string());
    match error {
        session::Error::Untrusted { .. } => Group::failing(&name, error),
        _ if error.outcome() == Outcome::Refused => Group::failing(
            &name,
            format!(
                "{error}; to list its services, the policy and any task token must allow system://mesh.catalog"
            ),
        ),
        // It may well come back.
        _ => Group::unlisted(&name, &peer, format!("its catalog could not be read: {error}")),
    }
}

fn model_server(
    mesh: &Mesh,
    Listing { service, provider, .. }: Listing,
) -> Result<ModelServer, Error> {
    let url = HttpClient::url(provider.id(), &service.to_string()).map_err(failed)?;
    let (id, owner, http) =
        (format!("{service} on {}", provider.id()), provider.id(), mesh.http().knowing(provider));
    let service = tower::service_fn(move |mut request: Request<Body>| {
        let (http, uri) = (http.clone(), format!("{url}/v1{}", request.uri()).parse::<http::Uri>());
        async move {
            *request.uri_mut() =
                uri.map_err(|error| CarrierError::new(Outcome::NeverSent, error))?;
            http.send(request).await.map_err(|error| match error {
                session::Error::Untrusted { denial: Denial::MissingLabels(_), .. } => {
                    CarrierError::new(Outcome::NeverSent, Ineligible(error.to_string()))
                }
                other => other.into(),
            })
        }
    });
    Ok(ModelServer::new(id, owner.to_string(), service))
}

fn failed(error: session::Error) -> Error {
    Error::Carrier(error.into())
}
