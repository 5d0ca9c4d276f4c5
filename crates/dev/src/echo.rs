use meshling_a2a_http::{Agent, AgentCard, Job};

/// An A2A agent that answers each message with `echo: <text>`.
pub fn echo_agent() -> Agent {
    let card =
        AgentCard::new("Echo", "Repeats what it is told.").with_skill("echo", "Repeats a message.");
    Agent::new(card, async |job: Job| Ok(format!("echo: {}", job.text())))
}
