//! Finding out what has been granted, without losing what a failing source gave before.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures::{StreamExt, stream};
use meshling_mcp_relay::Tool;
use uuid::Uuid;

use super::{Entry, Failure, Target, agent_tool};
use crate::{Error, McpServer, Subscription, Swarmd};

const SERVERS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Discovered {
    /// The platform and the agent that all this was granted to.
    grantee: (String, String),
    agents: Vec<Subscription>,
    servers: Vec<McpServer>,
    tools: HashMap<Uuid, Arc<[Tool]>>,
}

impl Discovered {
    /// Changes nothing if it is dropped before its end.
    pub(super) async fn renew(&mut self, swarmd: &Swarmd) -> Result<Vec<Failure>, Error> {
        let identity = swarmd.access.identity()?;
        let grantee = (identity.base_url.clone(), identity.agent_id.clone());
        let mut next = if grantee == self.grantee {
            self.clone()
        } else {
            Self { grantee, ..Self::default() }
        };

        let (agents, servers) = tokio::join!(swarmd.subscriptions(), swarmd.mcp_servers());
        let errors = [
            agents.map(|agents| next.agents = agents),
            servers.map(|servers| next.servers = servers),
        ];
        let mut failures: Vec<_> = errors
            .into_iter()
            .filter_map(Result::err)
            .map(|error| Failure { server: None, error })
            .collect();

        let mut before = std::mem::take(&mut next.tools);
        let list =
            async |server: McpServer| (swarmd.mcp_at(server.mcp_server_id).tools().await, server);
        let mut listings = stream::iter(next.servers.clone()).map(list).buffered(SERVERS_AT_ONCE);
        while let Some((listed, server)) = listings.next().await {
            let id = server.mcp_server_id;
            let tools = listed.map(Into::into).map_err(Error::from).map_or_else(
                |error| {
                    tracing::warn!(%error, server = server.name, "could not list a server's tools");
                    let kept =
                        before.remove(&id).filter(|_| !matches!(error, Error::NotSubscribed(_)));
                    failures.push(Failure { server: Some(server), error });
                    kept
                },
                Some,
            );
            next.tools.extend(tools.map(|tools| (id, tools)));
        }
        *self = next;
        Ok(failures)
    }

    /// Names go to the lowest ID first, so that they do not depend on the registry's order.
    pub(super) fn entries(&self, swarmd: &Swarmd) -> BTreeMap<String, Entry> {
        let mut entries = BTreeMap::new();
        let servers: BTreeMap<_, _> = self
            .servers
            .iter()
            .map(|server| (server.mcp_server_id, Arc::new(server.clone())))
            .collect();
        for (id, server) in servers {
            let client = swarmd.mcp_at(id);
            for tool in self.tools.get(&id).into_iter().flat_map(|tools| tools.iter()) {
                let name =
                    Some(server.tool_name(&tool.name)).filter(|name| !entries.contains_key(name));
                let name = name.unwrap_or_else(|| server.hashed_tool_name(&tool.name));
                let target = Target::Mcp {
                    server: server.clone(),
                    name: tool.name.to_string(),
                    client: client.clone(),
                };
                let mut tool = tool.clone();
                tool.name = name.clone().into();
                entries.entry(name).or_insert(Entry { tool, target });
            }
        }
        let agents: BTreeMap<_, _> =
            self.agents.iter().map(|agent| (agent.agent_id, agent)).collect();
        for agent in agents.into_values() {
            let name = agent.plain_tool_name().filter(|name| !entries.contains_key(name));
            let name = name.unwrap_or_else(|| agent.distinct_tool_name());
            let target = Target::Agent {
                subscription: agent.clone(),
                client: swarmd.agent_at(&agent.agent_card_url),
            };
            entries
                .entry(name.clone())
                .or_insert(Entry { tool: agent_tool::describe(name, agent), target });
        }
        entries
    }
}
