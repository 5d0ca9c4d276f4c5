//! Tool names that model APIs accept: up to 64 of `A-Z a-z 0-9 _ -`.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{McpServer, Subscription};

const LONGEST: usize = 64;

impl McpServer {
    /// What the names of its tools start with, as in the Python SDK.
    pub fn namespace(&self) -> String {
        format!("mcp_{}_{}", cleaned(&self.name, usize::MAX), short(self.mcp_server_id))
    }

    /// The name of one of its tools in a [`Catalog`](crate::Catalog). Where the namespace and the
    /// tool's own name would not be valid, both are cut, and a hash keeps the result distinct.
    pub fn tool_name(&self, tool: &str) -> String {
        let plain = format!("{}_{tool}", self.namespace());
        if plain.len() <= LONGEST && plain.chars().all(is_allowed) {
            plain
        } else {
            self.hashed_tool_name(tool)
        }
    }

    pub(crate) fn hashed_tool_name(&self, tool: &str) -> String {
        let id = self.mcp_server_id;
        let hash = hex::encode(&Sha256::digest(format!("{id}/{tool}"))[..4]);
        format!("mcp_{}_{}_{}_{hash}", cleaned(&self.name, 12), short(id), cleaned(tool, 29))
    }
}

impl Subscription {
    /// Its name as a tool, unless that would be too long.
    pub(crate) fn plain_tool_name(&self) -> Option<String> {
        Some(self.stem(usize::MAX)).filter(|name| name.len() <= LONGEST)
    }

    pub(crate) fn distinct_tool_name(&self) -> String {
        format!("{}_{}", self.stem(55), short(self.agent_id))
    }

    fn stem(&self, length: usize) -> String {
        if self.name.is_empty() { "remote_agent".into() } else { cleaned(&self.name, length) }
    }
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

fn cleaned(name: &str, length: usize) -> String {
    name.chars()
        .take(length)
        .map(|character| if is_allowed(character) { character } else { '_' })
        .collect()
}

fn short(id: Uuid) -> String {
    hex::encode(&id.as_bytes()[..4])
}
