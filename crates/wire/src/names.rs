//! The fixed names of the mesh: protocols, headers and roles.

/// The handshake in which two peers show each other their credentials.
pub const AUTH_PROTOCOL: &str = "/mesh/auth/1.0.0";
/// MCP, one JSON-RPC message to a frame.
pub const MCP_PROTOCOL: &str = "/mesh/mcp/1.0.0";
/// HTTP/1.1, one request to a stream.
pub const HTTP_PROTOCOL: &str = "/libp2p-http";
/// HTTP/1.1 that a router forwards from outside the mesh, many requests to a stream.
pub const INGRESS_PROTOCOL: &str = "/mesh/ingress/1.0.0";
/// A router's directory of providers and peers.
pub const DIRECTORY_PROTOCOL: &str = "/mesh/directory/1.0.0";
/// A router's notice that it will no longer hold a member.
pub const GO_AWAY_PROTOCOL: &str = "/mesh/goaway/1.0.0";
/// The pubsub topic of control-plane events.
pub const EVENTS_TOPIC: &str = "/mesh/events/v1";

/// What the mesh's own headers start with.
pub const MESH_HEADER_PREFIX: &str = "x-mesh-";
/// The caller's credential, in padded standard base64.
pub const BISCUIT_HEADER: &str = "x-mesh-biscuit";
/// The verified caller, as a backend is told.
pub const PEER_ID_HEADER: &str = "x-peer-id";
/// The person or workload that the verified caller stands for.
pub const PRINCIPAL_HEADER: &str = "x-mesh-principal";
/// The verified caller's roles, joined by commas.
pub const ROLES_HEADER: &str = "x-mesh-roles";
/// The task that an outside caller's token was last narrowed to.
pub const TASK_HEADER: &str = "x-mesh-task";
/// How a router let a request in from outside: `edge` or `passthrough`.
pub const INGRESS_HEADER: &str = "x-mesh-ingress";
/// The bearer token of that request's sender, in padded standard base64.
pub const INGRESS_CALLER_HEADER: &str = "x-mesh-ingress-caller-biscuit";
/// Tells a backend that the caller asked for the service's root without a final slash.
pub const NO_TRAILING_SLASH_HEADER: &str = "x-mesh-no-trailing-slash";
/// Labels that one request requires of its provider. It never leaves the caller.
pub const REQUIRED_LABELS_HEADER: &str = "x-mesh-required-labels";
/// The time of a challenge that travels in headers.
pub const CHALLENGE_TIME_HEADER: &str = "x-mesh-challenge-ts";
/// The signature of that challenge, in unpadded base64url.
pub const CHALLENGE_SIGNATURE_HEADER: &str = "x-mesh-challenge-sig";
/// The media type of the control plane's bodies.
pub const PROTOBUF_MEDIA_TYPE: &str = "application/x-protobuf";

/// The role of an ordinary member, and the one that a provider must have.
pub const NODE_ROLE: &str = "mesh:role:node";
/// The role that a router must have.
pub const ROUTER_ROLE: &str = "mesh:role:router";
/// The MCP target of a member's catalog of its own services. The empty target reaches it too.
pub const CATALOG_TARGET: &str = "system://mesh.catalog";
/// The catalog's tool that lists them.
pub const CATALOG_TOOL: &str = "list_local_services";
