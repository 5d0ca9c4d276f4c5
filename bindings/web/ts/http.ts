// `fetch` over the mesh, and handlers that answer as a service worker would.

import { reasonToTell, run } from "./core.js";
import type * as core from "./core/meshling.js";
import type { Caller } from "./types.js";

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>;

/** Answers authorized HTTP requests. Their host is `mesh`, and their paths lack the mesh's prefix. */
export interface RequestHandler {
  fetch(request: Request, caller: Caller): Response | Promise<Response>;
}

const STATUSES_WITHOUT_BODY = [204, 205, 304];
const encoder = new TextEncoder();
const decoder = new TextDecoder();

/** @internal */
export function fetchOver(http: core.Http): Fetch {
  return async (input, init) => {
    const { url, method, headers, body, signal } = await partsOf(input, init);
    // The core looks only at the path, and a request for the web must not end up at some member.
    if (url.host !== "mesh") throw new TypeError(`${url.origin} is not on the mesh: use a URL from mesh.url()`);
    const [status, answered, chunks] = await run<[number, string, core.Stream]>({ signal }, (cancel) =>
      http.send(method, `http://mesh${url.pathname}${url.search}`, JSON.stringify([...headers]), body, cancel),
    );
    const hasBody = method !== "HEAD" && !STATUSES_WITHOUT_BODY.includes(status);
    if (!hasBody) chunks.free();
    const response = new MeshResponse(hasBody ? readableOf(chunks, signal) : null, { status, headers: JSON.parse(answered) });
    return Object.defineProperty(response, "url", { value: url.href });
  };
}

/** A browser's own `text` and its kin hide why a body has failed. These read it themselves, which is quicker too. */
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

async function partsOf(input: string | URL | Request, init: RequestInit = {}) {
  const { method = "GET", body, signal } = init;
  // A browser takes longer to read the body of a `Request` than the whole call takes.
  if (!(input instanceof Request) && (typeof body === "string" || !body)) {
    const headers = new Headers(init.headers);
    if (body && !headers.has("content-type")) headers.set("content-type", "text/plain;charset=UTF-8");
    return { url: new URL(input), method: method.toUpperCase(), headers, body: encoder.encode(body ?? ""), signal };
  }
  const request = new Request(input, init);
  return {
    url: new URL(request.url),
    method: request.method,
    headers: request.headers,
    body: new Uint8Array(await run(request, () => request.arrayBuffer())),
    // The request's own follows it only for as long as the request is kept.
    signal: signal ?? (input instanceof Request ? input.signal : undefined),
  };
}

function readableOf(chunks: core.Stream, signal: AbortSignal | null | undefined): ReadableStream<Uint8Array> {
  let isOpen = true;
  let abort = () => {};
  /** Returns whether it was still open. */
  const end = () => {
    if (!isOpen) return false;
    isOpen = false;
    signal?.removeEventListener("abort", abort);
    chunks.free();
    return true;
  };
  return new ReadableStream({
    start(controller) {
      abort = () => end() && controller.error(signal?.reason);
      signal?.addEventListener("abort", abort);
      if (signal?.aborted) abort();
    },
    async pull(controller) {
      try {
        const chunk = await run<Uint8Array | undefined>(undefined, () => chunks.next());
        if (chunk && isOpen) controller.enqueue(chunk);
        else if (end()) controller.close();
      } catch (error) {
        if (end()) controller.error(error);
      }
    },
    cancel: () => void end(),
  });
}

/** @internal */
export function handlerOfRequests(handler: RequestHandler) {
  if (typeof handler.fetch !== "function") throw new TypeError("a handler needs the function fetch");
  return async (head: string, bytes: Uint8Array<ArrayBuffer>, signal: AbortSignal) => {
    const { method, url, headers, caller } = JSON.parse(head);
    try {
      const body = bytes.length === 0 || method === "GET" || method === "HEAD" ? null : bytes;
      const response = await handler.fetch(new Request(url, { method, headers, body, signal }), caller);
      const reader = response.body?.getReader();
      const cancel = () => void reader?.cancel().catch(() => {});
      if (signal.aborted) cancel();
      return [response.status, JSON.stringify([...response.headers]), reader && { read: () => reader.read(), cancel }];
    } catch (thrown) {
      reasonToTell("the handler", thrown, signal);
      return [500, "[]"];
    }
  };
}
