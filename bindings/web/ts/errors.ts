/** Whether a call that failed may be sent again. Only after `may_have_run` could it run twice. */
export type Outcome = "never_sent" | "refused" | "may_have_run";

/** A call, or joining, has failed. A tool's own failure is no error, but a result with `isError`. */
export class MeshError extends Error {
  override name = "MeshError";
  readonly outcome: Outcome;
  /** A JSON-RPC error's number, or a cause that a program can act on. */
  declare readonly code?: number | "state_in_use" | "token_needed" | "banned" | "closed";
  /** A JSON-RPC error's data. */
  declare readonly data?: unknown;
  /** The HTTP status that an agent or the control plane answered with. */
  declare readonly status?: number;
  /** The task that is still going on at an agent. */
  declare readonly taskId?: string;

  constructor(message: string, outcome: Outcome) {
    super(message);
    this.outcome = outcome;
  }
}

/** Thrown by your tool or agent, it tells the caller its message. Any other exception is only logged. */
export class ToolError extends Error {
  override name = "ToolError";
}

/** @internal The core throws a failure as JSON text. */
export function errorOf(thrown: unknown): unknown {
  if (typeof thrown !== "string") return thrown;
  const { message, outcome, ...details } = JSON.parse(thrown);
  return Object.assign(new MeshError(message, outcome), details);
}
