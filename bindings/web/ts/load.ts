import { connect } from "./core.js";
import initialize from "./core/meshling.js";
import { MeshError } from "./errors.js";

export type Source = string | URL | Response | ArrayBuffer | Uint8Array;

let source: Source | undefined;
let compiling: Promise<WebAssembly.Module> | undefined;
let starting: Promise<void> | undefined;

/**
 * Loads the WebAssembly module, as joining also does. Call it to begin the download early, or to
 * say where the file `meshling/meshling.wasm` is, if your bundler does not find it.
 */
export async function load(from?: Source): Promise<void> {
  if (starting) return starting;
  if (from !== undefined) [source, compiling] = [from, undefined];
  const attempt = (compiling ??= compile(source ?? new URL("./core/meshling_bg.wasm", import.meta.url)));
  try {
    const module_or_path = await attempt;
    await (starting ??= initialize({ module_or_path }).then(connect));
  } catch (cause) {
    if (compiling === attempt) compiling = undefined;
    const message = `could not load meshling.wasm: ${cause}; if it is somewhere else, pass that to load()`;
    throw Object.assign(new MeshError(message, "never_sent"), { cause });
  }
}

/** @internal The next `load` begins a download of its own, since this one may have stalled. */
export function abandonDownload(): void {
  compiling = undefined;
}

async function compile(from: Source): Promise<WebAssembly.Module> {
  if (from instanceof Response) return compileResponse(from);
  if (typeof from !== "string" && !(from instanceof URL)) return WebAssembly.compile(from as BufferSource);
  // Node's `fetch` reads no files. Its module is not imported, so that a bundler does not look for it.
  const files = globalThis.process?.getBuiltinModule?.("node:fs").promises;
  if (!files || /^(https?|data|blob):/.test(`${from}`)) return compileResponse(await fetch(from));
  return WebAssembly.compile(await files.readFile(/^file:/.test(`${from}`) ? new URL(from) : from));
}

async function compileResponse(response: Response): Promise<WebAssembly.Module> {
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}`);
  const canStream = response.headers.get("content-type") === "application/wasm";
  return canStream ? WebAssembly.compileStreaming(response) : WebAssembly.compile(await response.arrayBuffer());
}
