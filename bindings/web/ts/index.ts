/** A member of an Agent Mesh, in a web page or on Node. Start from {@link Mesh.join}. */

export type { AgentClient, AgentEvent, AgentOptions, Reply } from "./agent-client.js";
export type { Agent, Answer, Job } from "./agent.js";
export { type CallOptions, type Logger, setLogger } from "./core.js";
export { MeshError, type Outcome, ToolError } from "./errors.js";
export type { Fetch, RequestHandler } from "./http.js";
export { load } from "./load.js";
export type { McpClient, Progress, RequestOptions, ToolDefinition, ToolResult } from "./mcp-client.js";
export { Mesh, type Serving } from "./mesh.js";
export type { Content, Message, Part, Task, TaskState } from "./messages.js";
export type { Invocation, Tool } from "./tools.js";
export type { Caller, JoinOptions, Labels, Listing, Narrowing, PeerOptions, Rule, ServeOptions, Status } from "./types.js";
