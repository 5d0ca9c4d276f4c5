//! The six tools with which a model searches a mesh itself, as other Agent Mesh SDKs have them.

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream};
use meshling_carrier::{BoxError, Outcome};
use meshling_mcp_relay::{Functions, Handlers, Invocation, Json, Tool, ToolResult};
use meshling_session::{Labels, Listing, Mesh, Peer, PeerId, Service, ServiceType};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::mesh::MeshSource;

const PEERS_AT_ONCE: usize = 32;
const PER_PEER: Duration = Duration::from_secs(5);
const MAX_TOOLS_OF_A_SERVICE: usize = 256;
const MAX_ROWS: usize = 1024;

#[derive(Deserialize, JsonSchema)]
struct Local {
    /// mcp, a2a or inference
    r#type: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Discover {
    /// mcp, a2a or inference
    r#type: String,
    /// One service's name
    name: Option<String>,
    /// The most rows to give, 20 unless set
    limit: Option<usize>,
    /// How many rows to skip
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Find {
    /// Search only this peer
    peer_id: Option<String>,
    /// Search only this service
    service_name: Option<String>,
    /// A tool's exact name, without its service
    tool_name: Option<String>,
    /// Accepted, and not used
    #[serde(rename = "intent")]
    _intent: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Remote {
    /// The peer that has the tool
    peer_id: String,
    /// mcp://<service>/<tool>
    tool_name: String,
}

#[derive(Deserialize, JsonSchema)]
struct RemoteCall {
    #[serde(flatten)]
    remote: Remote,
    /// The tool's arguments
    arguments: Option<Map<String, Value>>,
    /// Labels that the peer must have, as key=value,key=value
    required_labels: Option<String>,
}

pub(super) fn tools(source: &MeshSource) -> Functions {
    let tools = Tools { source, functions: Functions::new() };
    tools
        .with("get_mesh_info", "Gives this member's peer ID and routers.", info)
        .with("list_local_services", "Lists the services that this member publishes.", local)
        .with(
            "discover_remote_services",
            "Lists the mesh's services of a type, and their peers.",
            discover,
        )
        .with("find_remote_tools", "Lists the mesh's tools. Describe one before you call it.", find)
        .with(
            "describe_remote_tool",
            "Gives the schemas of a tool that find_remote_tools listed.",
            describe,
        )
        .with("call_remote_tool", "Calls a tool on a peer.", call)
        .functions
}

struct Tools<'a> {
    source: &'a MeshSource,
    functions: Functions,
}

impl Tools<'_> {
    fn with<A, F>(self, name: &str, description: &str, tool: fn(Mesh, A, Invocation) -> F) -> Self
    where
        A: for<'a> Deserialize<'a> + JsonSchema + Send + 'static,
        F: Future<Output = Answer> + Send + 'static,
    {
        let source = self.source.clone();
        let run = move |arguments, invocation: Invocation| async move {
            let handlers = invocation.get::<Handlers>().cloned().unwrap_or_default();
            tool(source.joined().await?.with_handlers(handlers), arguments, invocation).await
        };
        Self { functions: self.functions.tool(name, description, run), ..self }
    }
}

type Answer = Result<ToolResult, BoxError>;

fn as_text(json: impl Into<Value>) -> Answer {
    Ok(ToolResult::success(json.into()))
}

/// Models often send an empty string for what they mean to leave out.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

async fn info(mesh: Mesh, (): (), _: Invocation) -> Answer {
    let routers: Vec<_> =
        mesh.status().routers.iter().map(|router| router.peer_id.to_string()).collect();
    as_text(json!({"peer_id": mesh.peer_id().to_string(), "attached_routers": routers}))
}

async fn local(mesh: Mesh, Local { r#type }: Local, _: Invocation) -> Answer {
    let kind = given(&r#type).map(|kind| kind.to_lowercase().parse::<ServiceType>()).transpose()?;
    let services = mesh
        .status()
        .announced
        .into_iter()
        .filter(|service| kind.is_none_or(|kind| service.kind() == kind));
    as_text(
        services
            .map(|service| json!({"type": service.kind() as u8, "name": service.name()}))
            .collect::<Value>(),
    )
}

async fn discover(mesh: Mesh, asked: Discover, _: Invocation) -> Answer {
    let row = |peer: &Peer, name: &str, description: &str| json!({"peer_id": peer.id().to_string(), "srv_name": name, "srv_description": description});
    let kind = asked.r#type.to_lowercase();
    let rows: Vec<_> = match given(&asked.name) {
        Some(name) => mesh
            .discover(&format!("{kind}://{name}"))
            .await?
            .iter()
            .map(|peer| row(peer, name, ""))
            .collect(),
        None => {
            let listings = mesh.browse(&kind).await?;
            listings
                .iter()
                .map(|one| row(&one.provider, one.service.name(), &one.description))
                .collect()
        }
    };
    let limit = asked.limit.filter(|&limit| limit > 0).unwrap_or(20);
    as_text(rows.into_iter().skip(asked.offset.unwrap_or(0)).take(limit).collect::<Value>())
}

async fn find(mesh: Mesh, asked: Find, _: Invocation) -> Answer {
    let service = given(&asked.service_name)
        .map(|name| Service::new(ServiceType::Mcp, name.trim_start_matches("mcp://")));
    let service = service.transpose()?;
    let mut peers = match (given(&asked.peer_id), &service) {
        (Some(peer), _) => vec![other_peer(&mesh, peer)?],
        (None, Some(service)) => mesh.discover(&service.to_string()).await?,
        (None, None) => mesh.discover("mcp").await?,
    };
    peers.retain(|peer| peer.id() != mesh.peer_id());
    let (mesh, service, tool) = (&mesh, service.as_ref(), given(&asked.tool_name));
    let search = |peer: Peer| async move {
        let rows = timeout(PER_PEER, rows_of_peer(mesh, &peer, service, tool)).await;
        let rows = rows.unwrap_or_else(|_| Err(format!("no answer within {PER_PEER:?}").into()));
        rows.unwrap_or_else(|error| vec![error_row(&peer, "", &error)])
    };
    let rows = stream::iter(peers).map(search).buffered(PEERS_AT_ONCE).boxed().concat().await;
    as_text(rows.into_iter().take(MAX_ROWS).collect::<Value>())
}

async fn rows_of_peer(
    mesh: &Mesh,
    peer: &Peer,
    service: Option<&Service>,
    wanted: Option<&str>,
) -> Result<Vec<Value>, BoxError> {
    let services = match service {
        Some(service) => vec![service.clone()],
        None => mesh
            .services_of(peer)
            .await?
            .into_iter()
            .map(|Listing { service, .. }| service)
            .collect(),
    };
    let verified = mesh.authenticate(peer).await?;
    let labels: &Map<_, _> =
        &verified.labels().iter().map(|(key, value)| (key.into(), value.into())).collect();
    let rows_of = |service: Service| async move {
        let listed = async { Ok(mesh.mcp_at(peer, &service.to_string()).await?.tools().await?) };
        let row = |tool: Tool| {
            let mut row = row(peer, &format!("{service}/{}", tool.name), &tool);
            if !labels.is_empty() {
                row["labels"] = labels.clone().into();
            }
            row
        };
        match listed.await {
            Ok(tools) => {
                let tools =
                    tools.into_iter().filter(|tool| wanted.is_none_or(|name| tool.name == name));
                tools.take(MAX_TOOLS_OF_A_SERVICE).map(row).collect()
            }
            Err::<_, meshling_session::Error>(error) if error.outcome() == Outcome::Refused => {
                Vec::new()
            }
            Err(error) => vec![error_row(peer, &service.to_string(), &error)],
        }
    };
    let services = services.into_iter().filter(|service| service.kind() == ServiceType::Mcp);
    Ok(join_all(services.map(rows_of)).await.concat())
}

fn row(peer: &Peer, name: &str, tool: &Tool) -> Value {
    json!({"peer_id": peer.id().to_string(), "tool_name": name, "description": tool.description.as_deref().unwrap_or_default()})
}

fn error_row(peer: &Peer, name: &str, error: &dyn std::fmt::Display) -> Value {
    json!({"peer_id": peer.id().to_string(), "tool_name": name, "description": "", "error": error.to_string()})
}

async fn describe(mesh: Mesh, remote: Remote, _: Invocation) -> Answer {
    let (peer, service, name) = remote.locate(&mesh)?;
    let tools = mesh.mcp_at(&peer, service).await?.tools().await?;
    let tool = tools
        .iter()
        .find(|tool| tool.name == name)
        .ok_or_else(|| format!("{service} has no tool {name:?}"))?;
    let mut row = row(&peer, &remote.tool_name, tool);
    row["input_schema"] = json!(tool.input_schema);
    if let Some(schema) = &tool.output_schema {
        row["output_schema"] = json!(schema);
    }
    as_text(row)
}

async fn call(mesh: Mesh, asked: RemoteCall, invocation: Invocation) -> Answer {
    let (peer, service, name) = asked.remote.locate(&mesh)?;
    let labels: Option<Labels> = given(&asked.required_labels).map(str::parse).transpose()?;
    let tools = mesh.requiring(labels.unwrap_or_default()).mcp_at(peer, service).await?;
    let exact = invocation.get::<Json>().and_then(|all| all.to_object()?.remove("arguments"));
    let result = tools
        .call(name, exact.unwrap_or_else(|| json!(asked.arguments).into()))
        .on_progress(move |progress| invocation.report(progress))
        .await;
    Ok(result.map_err(|error| crate::Error::from(error).for_a_model())?)
}

impl Remote {
    /// The peer, the service and the tool's own name.
    fn locate(&self, mesh: &Mesh) -> Result<(Peer, &str, &str), BoxError> {
        let parts = self.tool_name.strip_prefix("mcp://").and_then(|rest| rest.split_once('/'));
        let (_, tool) = parts.ok_or("tool_name must be mcp://<service>/<tool>")?;
        let service = &self.tool_name[..self.tool_name.len() - tool.len() - 1];
        Ok((other_peer(mesh, &self.peer_id)?, service, tool))
    }
}

fn other_peer(mesh: &Mesh, text: &str) -> Result<Peer, BoxError> {
    // Not a multiaddr, or a model could have this member dial any address.
    let peer: PeerId =
        text.trim().parse().map_err(|_| "peer_id must be a peer ID, such as 12D3KooW…")?;
    if peer == mesh.peer_id() {
        Err("that peer is this member itself".into())
    } else {
        Ok(peer.into())
    }
}
