apiVersion: swarmkit/v1
kind: Skill
metadata:
  id: planner
  name: Planner
  description: Plans a week.
category: capability
provenance:
  authored_by: human
  version: 1.0.0
implementation:
  type: agent
  card_url: https://planner.example/.well-known/agent-card.json
  credentials_ref: key
  timeout_s: 90
