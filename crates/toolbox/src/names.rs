//! A tool's name in the catalogue. It follows from the tool and its group alone, so other tools
//! can come and go without changing it.

use meshling_mcp_relay::names::{LONGEST, cleaned, is_valid};
use sha2::{Digest, Sha256};

use crate::{Group, agent_tool::ASK, group::Kind, model_tools::without_underscore};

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

    /// Whether it must be asked for its tools, and one of them could be called `name`.
    pub(crate) fn may_list(&self, name: &str) -> bool {
        match (&self.kind, &self.naming) {
            (Kind::Mcp(_), Naming::Under(prefix)) => {
                let is_under = |name: &str| {
                    name.starts_with(&self.plain_name("")) || is_distinct_name_under(prefix, name)
                };
                is_under(name) || is_under(without_underscore(name))
            }
            #[cfg(feature = "swarmd")]
            (Kind::Mcp(_), Naming::SwarmdServer(server)) => {
                let id = server.mcp_server_id.to_string();
                name.starts_with(&self.plain_name("")) || name.contains(&id[..HASH])
            }
            (Kind::Mcp(_), Naming::Own) => true,
            _ => false,
        }
    }

    /// Whether a person could mean it by `name`: its label, with or without its way and `mcp://`, or its prefix.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        let within_way = self.label.split_once(':').map_or("", |(_, rest)| rest);
        [
            &*self.label,
            within_way,
            within_way.trim_start_matches("mcp://"),
            self.plain_name("").trim_end_matches('_'),
        ]
        .contains(&name)
    }

    /// What stands for it in a URI that another server has claimed.
    pub(crate) fn uri_host(&self) -> String {
        let name = self.label.rsplit([':', '/']).next().unwrap_or_default();
        format!(
            "{}-{}",
            cleaned(name, SHORTEST_PREFIX).to_lowercase().replace('_', "-"),
            hash(&self.key)
        )
    }

    /// Whether its names lack a prefix, so that another group may want one of them.
    pub(crate) fn has_bare_names(&self) -> bool {
        match &self.naming {
            Naming::Own => true,
            #[cfg(feature = "swarmd")]
            Naming::SwarmdAgent { .. } => true,
            _ => false,
        }
    }

    /// Whether its plain names cannot be read as another group's: `a__b` with `c` is not `a` with `b__c`.
    pub(crate) fn is_clear(&self) -> bool {
        match &self.naming {
            Naming::Under(prefix) => !prefix.contains("__") && !prefix.ends_with('_'),
            #[cfg(feature = "swarmd")]
            Naming::SwarmdAgent { name, .. } => {
                let name = cleaned(name, usize::MAX);
                !name.starts_with("mcp_") && !name.starts_with("mesh_")
            }
            _ => true,
        }
    }

    /// `<name>__ask` is kept for the agent of that name, whether or not there is one yet.
    pub(crate) fn can_use(&self, tool: &str, plain_name: &str) -> bool {
        let is_reserved =
            tool == ASK && matches!((&self.naming, &self.kind), (Naming::Under(_), Kind::Mcp(_)));
        is_valid(plain_name) && self.is_clear() && !is_reserved
    }

    /// A valid name that no other tool has.
    pub(crate) fn distinct_name(&self, tool: &str) -> String {
        let own_hash = || hash(&format!("{}\n{tool}", self.key));
        match &self.naming {
            Naming::Own => format!("{}_{}", cleaned(tool, LONGEST - HASH - 1), own_hash()),
            Naming::Under(prefix) => {
                let room = LONGEST - HASH - "___".len();
                let tool = cleaned(tool, room - prefix.chars().count().min(SHORTEST_PREFIX));
                // With `__` in it, it would match a pattern that is meant for a shorter prefix.
                let mut prefix = cleaned(prefix, room - tool.len()) + "_";
                while prefix.contains("__") {
                    prefix = prefix.replace("__", "-_");
                }
                format!("{prefix}{}__{tool}", own_hash())
            }
            #[cfg(feature = "swarmd")]
            Naming::SwarmdServer(server) => {
                let id = server.mcp_server_id.to_string();
                let (name, hash) = (cleaned(&server.name, 12), hash(&format!("{id}/{tool}")));
                format!("mcp_{name}_{}_{}_{hash}", &id[..HASH], cleaned(tool, 29))
            }
            #[cfg(feature = "swarmd")]
            Naming::SwarmdAgent { name, id } => {
                let name = if self.is_clear() { name.clone() } else { format!("agent_{name}") };
                format!("{}_{}", cleaned(&name, LONGEST - HASH - 1), &id.to_string()[..HASH])
            }
        }
    }
}

/// Whether `name` is the start of `prefix`, cleaned, and then a hash.
fn is_distinct_name_under(prefix: &str, name: &str) -> bool {
    let head = name.split_once("__").map_or("", |(head, _)| head);
    let Some((stem, hash)) = head.rsplit_once('_') else { return false };
    let uniform = |text: &str| cleaned(text, usize::MAX).replace('-', "_");
    hash.len() == HASH && uniform(prefix).starts_with(&uniform(stem))
}

fn hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..HASH / 2])
}
