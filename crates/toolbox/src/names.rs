//! A tool's name in the catalogue. It follows from the tool and its group alone, so other tools
//! can come and go without changing it.

use meshling_mcp_relay::names::{LONGEST, cleaned, is_valid};
use sha2::{Digest, Sha256};

use crate::Group;

const HASH: usize = 8;
/// How much of a prefix is kept, however long the tool's own name.
const SHORTEST_PREFIX: usize = 20;

#[derive(Clone)]
pub(crate) enum Naming {
    Own,
    /// `<prefix>__<tool>`.
    Under(String),
    #[cfg(feature = "swarmd")]
    SwarmdServer(std::sync::Arc<meshling_swarmd::McpServer>),
    #[cfg(feature = "swarmd")]
    SwarmdAgent {
        name: String,
        id: meshling_swarmd::Uuid,
    },
}

impl Group {
    /// The name as people would write it, which a model API may not accept.
    pub(crate) fn plain_name(&self, tool: &str) -> String {
        match &self.naming {
            Naming::Own => tool.into(),
            Naming::Under(prefix) => format!("{prefix}__{tool}"),
            #[cfg(feature = "swarmd")]
            Naming::SwarmdServer(server) => format!("{}_{tool}", server.namespace()),
            #[cfg(feature = "swarmd")]
            Naming::SwarmdAgent { name, .. } => cleaned(name, usize::MAX),
        }
    }

    /// Whether the plain name is valid, and reads only one way: `a__b` with `c` is not `a` with `b__c`.
    pub(crate) fn can_use(&self, plain_name: &str) -> bool {
        let is_unclear = matches!(&self.naming, Naming::Under(prefix) if prefix.contains("__") || prefix.ends_with('_'));
        is_valid(plain_name) && !is_unclear
    }

    /// A valid name that no other tool has.
    pub(crate) fn distinct_name(&self, tool: &str) -> String {
        let own_hash = || hash(&format!("{}\n{tool}", self.key));
        match &self.naming {
            Naming::Own => format!("{}_{}", cleaned(tool, LONGEST - HASH - 1), own_hash()),
            Naming::Under(prefix) => {
                let room = LONGEST - HASH - "___".len();
                let tool = cleaned(tool, room - prefix.chars().count().min(SHORTEST_PREFIX));
                format!("{}_{}__{tool}", cleaned(prefix, room - tool.len()), own_hash())
            }
            #[cfg(feature = "swarmd")]
            Naming::SwarmdServer(server) => {
                let id = server.mcp_server_id.to_string();
                let (name, hash) = (cleaned(&server.name, 12), hash(&format!("{id}/{tool}")));
                format!("mcp_{name}_{}_{}_{hash}", &id[..HASH], cleaned(tool, 29))
            }
            #[cfg(feature = "swarmd")]
            Naming::SwarmdAgent { name, id } => {
                format!("{}_{}", cleaned(name, LONGEST - HASH - 1), &id.to_string()[..HASH])
            }
        }
    }
}

fn hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..HASH / 2])
}
