import { type CallOptions, itemsOf, runForJson } from "./core.js";
import type * as core from "./core/meshling.js";
import { text } from "./errors.js";
import { type Artifact, type Content, type Message, type Part, type Task, type TaskState, type TaskStatus, partsOf } from "./messages.js";

export interface AgentOptions {
  /** One particular member, by its peer ID or a multiaddr. */
  peer?: string | undefined;
  /** How long one request may take. */
  timeoutMs?: number | undefined;
  /** How long `send` and `wait` wait for a task, through an outage too. The default is 10 minutes. */
  waitLimitMs?: number | undefined;
}

/** An agent's answer, which has a `task` or a `message`. */
export interface Reply {
  text: string;
  parts: Part[];
  state: TaskState;
  task?: Task;
  message?: Message;
  /** Spread it into the next message, to answer a question or go on with the conversation. */
  followUp: Pick<Message, "contextId" | "taskId">;
}

/** One event of a stream. It has one of the last four members. */
export interface AgentEvent {
  /** The text that it adds to the answer. A note in a status is not part of that. */
  text: string;
  state: TaskState | null;
  taskId: string | null;
  task?: Task;
  message?: Message;
  statusUpdate?: { status: TaskStatus };
  artifactUpdate?: { artifact: Artifact; append: boolean; lastChunk: boolean };
}

/** One A2A agent. A message is sent at most once. Aborting stops the waiting: to stop a task, `cancel` it. */
export class AgentClient {
  readonly #core: core.AgentClient;

  /** @internal */
  constructor(client: core.AgentClient) {
    this.#core = client;
  }

  card(options?: CallOptions): Promise<Record<string, unknown>> {
    return runForJson(options, (cancel) => this.#core.card(cancel));
  }

  /** Sends a message, and waits until its task has ended or needs you. */
  send(message: Content | Message, options?: CallOptions): Promise<Reply> {
    return runForJson(options, (cancel) => this.#core.send(jsonOf(message), cancel));
  }

  /** Sends a message, and returns as soon as the agent has taken it on. */
  start(message: Content | Message, options?: CallOptions): Promise<Reply> {
    return runForJson(options, (cancel) => this.#core.start(jsonOf(message), cancel));
  }

  /** Sends a message when the loop begins, and gives its events as they happen. */
  stream(message: Content | Message, options?: CallOptions): AsyncGenerator<AgentEvent, void, undefined> {
    return itemsOf(options, (cancel) => this.#core.stream(jsonOf(message), cancel));
  }

  /** The events of a task that is going on. */
  subscribe(taskId: string, options?: CallOptions): AsyncGenerator<AgentEvent, void, undefined> {
    return itemsOf(options, (cancel) => this.#core.subscribe(text(taskId, "a task's ID"), cancel));
  }

  /** A task as it is now. */
  get(taskId: string, options?: CallOptions): Promise<Reply> {
    return runForJson(options, (cancel) => this.#core.get(text(taskId, "a task's ID"), cancel));
  }

  /** Waits until a task has ended or needs you. */
  wait(taskId: string, options?: CallOptions): Promise<Reply> {
    return runForJson(options, (cancel) => this.#core.wait(text(taskId, "a task's ID"), cancel));
  }

  /** Asks the agent to stop a task. */
  cancel(taskId: string, options?: CallOptions): Promise<Reply> {
    return runForJson(options, (cancel) => this.#core.cancel(text(taskId, "a task's ID"), cancel));
  }
}

function jsonOf(message: Content | Message): string {
  const whole = typeof message === "string" || Array.isArray(message) ? { parts: partsOf(message) } : message;
  if (!Array.isArray(whole?.parts)) throw new TypeError("a message is a string, a list of parts, or an object with parts");
  return JSON.stringify(whole);
}
