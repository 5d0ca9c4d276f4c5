// A response from the mesh, as `fetch` would give it.

import { run } from "./core.js";
import type * as core from "./core/meshling.js";

const STATUSES_WITHOUT_BODY = [204, 205, 304];
/** A smaller body is received whole, so that it holds no stream open though nobody reads it. */
const READ_AHEAD = { highWaterMark: 64 * 1024 };

const decoder = new TextDecoder();
const forgotten = new FinalizationRegistry<Source>((source) => source.cancel());

/** @internal */
export function responseOf(
  method: string,
  status: number,
  headers: Headers,
  chunks: core.Stream,
  signal: AbortSignal | null | undefined,
): Response {
  if (method === "HEAD" || STATUSES_WITHOUT_BODY.includes(status)) {
    chunks.free();
    return new Response(null, { status, headers });
  }
  const body = new ReadableStream(new Source(chunks, signal), new ByteLengthQueuingStrategy(READ_AHEAD));
  const coding = headers.get("content-encoding")?.toLowerCase();
  const isCompressed = coding === "gzip" || coding === "deflate";
  return new MeshResponse(isCompressed ? body.pipeThrough(new DecompressionStream(coding)) : body, { status, headers });
}

type Controller = ReadableStreamDefaultController<Uint8Array<ArrayBuffer>>;

class Source implements UnderlyingDefaultSource<Uint8Array<ArrayBuffer>> {
  #chunks: core.Stream | undefined;
  readonly #signal: AbortSignal | null | undefined;
  /** Weak, so that a signal that lives long does not keep a body that everyone else has let go. */
  #controller: WeakRef<Controller> | undefined;

  constructor(chunks: core.Stream, signal: AbortSignal | null | undefined) {
    this.#chunks = chunks;
    this.#signal = signal;
  }

  start(controller: Controller): void {
    this.#controller = new WeakRef(controller);
    forgotten.register(controller, this);
    this.#signal?.addEventListener("abort", this);
    if (this.#signal?.aborted) this.handleEvent();
  }

  async pull(controller: Controller): Promise<void> {
    const chunk = await run(undefined, async () => this.#chunks?.next()).catch((error) => {
      this.cancel();
      throw error;
    });
    if (!this.#chunks) return;
    if (chunk) return controller.enqueue(chunk);
    this.cancel();
    controller.close();
  }

  cancel(): void {
    this.#signal?.removeEventListener("abort", this);
    this.#chunks?.free();
    this.#chunks = undefined;
  }

  /** The signal has fired. */
  handleEvent(): void {
    this.cancel();
    this.#controller?.deref()?.error(this.#signal?.reason);
  }
}

/** A browser's own `text` and its kin hide why a body has failed. These read it themselves. */
class MeshResponse extends Response {
  override async bytes(): Promise<Uint8Array<ArrayBuffer>> {
    if (this.bodyUsed) throw new TypeError("the body has already been read");
    const reader = this.body?.getReader();
    const chunks: Uint8Array[] = [];
    for (let chunk; (chunk = (await reader?.read())?.value); ) chunks.push(chunk);
    const whole = new Uint8Array(chunks.reduce((length, chunk) => length + chunk.length, 0));
    let filled = 0;
    for (const chunk of chunks) {
      whole.set(chunk, filled);
      filled += chunk.length;
    }
    return whole;
  }

  override async arrayBuffer(): Promise<ArrayBuffer> {
    return (await this.bytes()).buffer;
  }

  override async text(): Promise<string> {
    return decoder.decode(await this.bytes());
  }

  override async json(): Promise<any> {
    return JSON.parse(await this.text());
  }
}
