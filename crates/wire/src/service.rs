use std::{fmt, str::FromStr};

/// A named service, written `<type>://<name>`, such as `mcp://calc`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Service {
    kind: ServiceType,
    name: String,
}

impl Service {
    /// A service whose name is dot-separated parts of 1 to 63 letters, digits, `_` or `-`, none
    /// of which starts with `-`.
    pub fn new(kind: ServiceType, name: &str) -> Result<Self, ServiceError> {
        let is_part = |part: &str| {
            (1..=63).contains(&part.len())
                && !part.starts_with('-')
                && part.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
        };
        if !name.split('.').all(is_part) {
            return Err(ServiceError::Name(name.into()));
        }
        Ok(Self { kind, name: name.into() })
    }

    /// The part before `://`.
    pub fn kind(&self) -> ServiceType {
        self.kind
    }

    /// The part after `://`.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl FromStr for Service {
    type Err = ServiceError;

    fn from_str(text: &str) -> Result<Self, ServiceError> {
        let (kind, name) =
            text.split_once("://").ok_or_else(|| ServiceError::Shape(text.into()))?;
        Self::new(kind.parse()?, name)
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.kind, self.name)
    }
}

/// What a service speaks. The numbers are those of a provider's catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ServiceType {
    /// MCP tools.
    Mcp = 1,
    /// A model behind an OpenAI-style HTTP API.
    Inference = 2,
    /// An A2A agent.
    A2a = 3,
    /// A host outside the mesh, reached through a node.
    Egress = 4,
}

impl ServiceType {
    const ALL: [Self; 4] = [Self::Mcp, Self::Inference, Self::A2a, Self::Egress];

    /// The type that a catalog means by `number`.
    pub fn from_number(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&kind| kind as u64 == number)
    }
    /// The name that targets and paths use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mcp => "mcp",
            Self::Inference => "inference",
            Self::A2a => "a2a",
            Self::Egress => "egress",
        }
    }
}

impl FromStr for ServiceType {
    type Err = ServiceError;

    fn from_str(text: &str) -> Result<Self, ServiceError> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.as_str() == text)
            .ok_or_else(|| ServiceError::Type(text.into()))
    }
}

impl fmt::Display for ServiceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Why some text does not name a service.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// There is no `://`.
    #[error("{0:?} is not a service: write <type>://<name>, such as mcp://calc")]
    Shape(String),
    /// The mesh has no such type.
    #[error("{0:?} is not a service type: use mcp, a2a, inference or egress")]
    Type(String),
    /// The name has characters or parts that are not allowed.
    #[error(
        "{0:?} is not a service name: use dot-separated parts of 1 to 63 letters, digits, _ or -"
    )]
    Name(String),
}
