// Waiting for the WebAssembly module's work, and hearing from it.

import { type Stream, start } from "./core/meshling.js";
import { MeshError, ToolError, errorOf } from "./errors.js";

export interface CallOptions {
  /** Aborting rejects with the signal's reason. The call may have run by then. */
  signal?: AbortSignal | null | undefined;
}

/** `cause` is what one of your handlers has thrown. */
export type Logger = (level: "error" | "warn" | "info", message: string, cause?: unknown) => void;

let logger: Logger = (level, message, ...cause) => {
  if (level !== "info") console[level](`meshling: ${message}`, ...cause);
};
let crash: string | undefined;
/** How to fail each call in progress. */
const waiting = new Set<(error: MeshError) => void>();

/** Replaces the log, which by default gives warnings and errors to the console. */
export function setLogger(log: Logger): void {
  logger = log;
}

/** @internal Tells the core, which has just been loaded, where its log and its panics go. */
export function connect(): void {
  start((line: string) => later(() => logger(...(JSON.parse(line) as Parameters<Logger>))), crashed);
}

function crashed(panic: string): void {
  crash = `meshling has crashed, and works again only after a reload: ${panic}`;
  for (const fail of waiting) fail(new MeshError(crash, "may_have_run"));
  later(() => logger("error", `${crash}`));
}

/** @internal Runs a user's observer once the core has returned, since it may call the core itself. */
export function later(observe: () => void): void {
  Promise.resolve()
    .then(observe)
    .catch((thrown) => console.error("meshling: an observer has thrown", thrown));
}

/** @internal What a caller may be told of a handler's exception. */
export function reasonToTell(handler: string, thrown: unknown, signal: AbortSignal): string {
  if (thrown instanceof ToolError) return thrown.message;
  if (!signal.aborted) logger("error", `${handler} has thrown`, thrown);
  return `${handler} has failed`;
}

/** @internal `begin` gets a promise that settles if the work should be dropped. */
export function run<T>(
  options: CallOptions | undefined,
  begin: (cancel: Promise<void> | undefined) => Promise<T>,
): Promise<T> {
  const signal = options?.signal;
  return new Promise<T>((resolve, reject) => {
    signal?.throwIfAborted();
    if (crash) throw new MeshError(crash, "never_sent");
    let drop = () => {};
    const work = begin(signal ? new Promise((settle) => (drop = settle)) : undefined);
    const end = () => {
      waiting.delete(fail);
      signal?.removeEventListener("abort", abort);
      drop();
    };
    const fail = (error: unknown) => {
      reject(error);
      end();
    };
    const abort = () => fail(signal?.reason);
    waiting.add(fail);
    signal?.addEventListener("abort", abort);
    work.then(resolve, (thrown) => reject(errorOf(thrown))).finally(end);
  });
}

/** @internal For work whose result is JSON text. */
export async function runForJson<T>(
  options: CallOptions | undefined,
  begin: (cancel: Promise<void> | undefined) => Promise<string>,
): Promise<T> {
  return JSON.parse(await run(options, begin));
}

/** @internal Each item of a stream of JSON texts. It opens at the first `next`, and is dropped when the loop is left. */
export async function* itemsOf<T>(
  options: CallOptions | undefined,
  open: (cancel: Promise<void> | undefined) => Promise<Stream>,
): AsyncGenerator<T, void, undefined> {
  const stream = await run(options, open);
  try {
    for (let item; (item = await run(options, () => stream.next())) !== undefined; ) {
      yield JSON.parse(item);
    }
  } finally {
    stream.free();
  }
}
