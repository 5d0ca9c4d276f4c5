import { reasonToTell } from "./core.js";
import type * as core from "./core/meshling.js";
import { type Content, type Message, type Part, type Task, partOf, partsOf } from "./messages.js";
import type { Caller } from "./types.js";

/** An A2A agent. Its tasks are kept in memory, and end with the page. */
export interface Agent {
  description: string;
  /** Further members of its card, such as `skills`. */
  card?: Record<string, unknown>;
  /** The most that one task may hold, its messages and its answer together. The default is 4 MiB. */
  taskBytes?: number;
  /** Returns the answer, or as an async generator yields it piece by piece. */
  answer(job: Job): Answer | Promise<Answer> | AsyncIterable<string | Part, Answer>;
}

/** Content completes the task, and so does nothing, with what has been written. */
export type Answer =
  | Content
  | void
  | { message: Content }
  | { question: string }
  | { authRequired: string }
  | { failed: string }
  | { rejected: string };

/** One message, which has been authorized. */
export interface Job {
  text: string;
  message: Message;
  /** The task as it stood at this message, with its history. */
  task: Task;
  caller: Caller;
  /** Fires if the task is cancelled. */
  signal: AbortSignal;
  /** Tells the caller what is going on. */
  progress(note: string): void;
  /** Adds a piece to the answer. */
  write(part: string | Part): void;
  /** Adds a named artifact. */
  attach(name: string, content: Content): void;
}

/** @internal */
export function handlerOf(agent: Agent) {
  if (typeof agent.answer !== "function") throw new TypeError("an agent needs the function answer, or fetch");
  return async (given: core.Job, signal: AbortSignal): Promise<string> => {
    // A handler may keep its job past its end.
    let open: core.Job | undefined = given;
    const job: Job = {
      ...JSON.parse(given.describe()),
      signal,
      progress: (note: string) => open?.progress(`${note}`),
      write: (part: string | Part) => open?.write(JSON.stringify(partOf(part) ?? null)),
      attach: (name: string, content: Content) => open?.attach(`${name}`, JSON.stringify(partsOf(content))),
    };
    try {
      return JSON.stringify(endingOf(await answerOf(agent, job)));
    } catch (thrown) {
      return JSON.stringify({ failed: reasonToTell("the agent", thrown, signal) });
    } finally {
      open = undefined;
      given.free();
    }
  };
}

async function answerOf(agent: Agent, job: Job): Promise<Answer> {
  const answer = await agent.answer(job);
  if (typeof answer !== "object" || answer === null || !(Symbol.asyncIterator in answer)) return answer;
  const pieces = answer[Symbol.asyncIterator]();
  try {
    while (!job.signal.aborted) {
      const piece = await pieces.next();
      if (piece.done) return piece.value;
      job.write(piece.value);
    }
  } finally {
    await pieces.return?.();
  }
}

function endingOf(answer: Answer): object {
  if (answer === undefined || answer === null) return { completed: [] };
  if (typeof answer === "string" || Array.isArray(answer)) return { completed: partsOf(answer) };
  const [kind = "", ...others] = Object.keys(answer);
  if (others.length > 0 || !["message", "question", "authRequired", "failed", "rejected"].includes(kind)) {
    throw new TypeError("an answer is a string, a list of parts such as [{ data }], or an ending such as { question }");
  }
  return "message" in answer ? { message: partsOf(answer.message) } : answer;
}
