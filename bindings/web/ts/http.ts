// `fetch` over the mesh, and handlers that answer as a service worker would.

import { reasonToTell, run } from "./core.js";
import type * as core from "./core/meshling.js";
import { responseOf } from "./response.js";
import type { Caller } from "./types.js";

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>;

/** Answers authorized HTTP requests. Their host is `mesh`, and their paths lack the mesh's prefix. */
export interface RequestHandler {
  fetch(request: Request, caller: Caller): Response | Promise<Response>;
}

const encoder = new TextEncoder();

/** @internal */
export function fetchOver(http: core.Http): Fetch {
  return async (input, init) => {
    const { url, method, headers, body, signal } = await partsOf(input, init ?? {});
    // The core looks only at the path, and a request for the web must not end up at some member.
    if (url.host !== "mesh") throw new TypeError(`${url.origin} is not on the mesh: use a URL from mesh.url()`);
    const [status, answered, chunks] = await run<[number, string, core.Stream]>({ signal }, (cancel) =>
      http.send(method, `http://mesh${url.pathname}${url.search}`, JSON.stringify([...headers]), body, cancel),
    );
    const response = responseOf(method, status, new Headers(JSON.parse(answered)), chunks, signal);
    return Object.defineProperty(response, "url", { value: url.href });
  };
}

async function partsOf(input: string | URL | Request, init: RequestInit) {
  const { method = "GET", body, signal } = init;
  // A text, which is the usual body, need not wait for a `Request` to be read.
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
      // As in a service worker, a body counts as decoded, since that of a response from `fetch` is.
      const answered = [...response.headers].filter(([name]) => name !== "content-encoding");
      return [response.status, JSON.stringify(answered), reader && { read: () => reader.read(), cancel }];
    } catch (thrown) {
      reasonToTell("the handler", thrown, signal);
      return [500, "[]"];
    }
  };
}
