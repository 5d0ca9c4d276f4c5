/// What a delivery says has happened. The signature does not cover it, so take it only as a hint
/// to look again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The agents that this one may call have changed.
    SubscriptionChanged,
    /// An agent was created, changed or removed.
    AgentLifecycle,
    /// The tenant's standing has changed.
    TenantLifecycle,
    /// The MCP servers that this agent may call have changed.
    McpGrantsChanged,
    /// Any other type. It is empty if the delivery named none.
    Other(String),
}

impl Event {
    /// The event with exactly this name.
    pub fn named(name: &str) -> Self {
        let known = [
            Self::SubscriptionChanged,
            Self::AgentLifecycle,
            Self::TenantLifecycle,
            Self::McpGrantsChanged,
        ];
        known
            .into_iter()
            .find(|event| event.name() == name)
            .unwrap_or_else(|| Self::Other(name.into()))
    }

    /// As the `X-Swarmd-Event-Type` header has it.
    pub fn name(&self) -> &str {
        match self {
            Self::SubscriptionChanged => "SUBSCRIPTION_CHANGED",
            Self::AgentLifecycle => "AGENT_LIFECYCLE",
            Self::TenantLifecycle => "TENANT_LIFECYCLE",
            Self::McpGrantsChanged => "MCP_GRANTS_CHANGED",
            Self::Other(name) => name,
        }
    }

    /// Whether the agent should look its grants up again.
    pub fn asks_for_refresh(&self) -> bool {
        !matches!(self, Self::Other(_))
    }
}
