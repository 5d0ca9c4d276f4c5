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

/** @internal The core describes a failure in JSON. */
export function errorOf(thrown: unknown): unknown {
  if (!(thrown instanceof Error) || thrown.name !== "CoreFailure") return thrown;
  const { message, outcome, ...details } = JSON.parse(thrown.message);
  return Object.assign(new MeshError(message, outcome), details);
}

/** @internal The core takes a string on trust, and would read any other value as if it were one. */
export function text(value: unknown, what: string): string {
  if (typeof value !== "string") throw new TypeError(`${what} must be a string, and not ${value === null ? null : typeof value}`);
  return value;
}

/** @internal */
export function optionalText(value: unknown, what: string): string | undefined {
  return value === undefined || value === null ? undefined : text(value, what);
}
