import { type CallOptions, later, runForJson } from "./core.js";
import type * as core from "./core/meshling.js";
import { text } from "./errors.js";

export interface ToolDefinition {
  name: string;
  title?: string;
  description?: string;
  /** The JSON Schema of its arguments. */
  inputSchema: Record<string, unknown>;
  outputSchema?: Record<string, unknown>;
  annotations?: Record<string, unknown>;
}

export interface ToolResult {
  /** All of its text. */
  text: string;
  /** Whether the tool says that it has failed. */
  isError: boolean;
  content?: { type: string; [member: string]: unknown }[];
  structuredContent?: unknown;
}

export interface Progress {
  done: number;
  total?: number | null;
  message?: string | null;
}

export interface RequestOptions extends CallOptions {
  timeoutMs?: number | undefined;
}

/** One MCP service. A call is sent at most once, and aborting cancels it at the server. */
export class McpClient {
  readonly #core: core.McpClient;

  /** @internal */
  constructor(client: core.McpClient) {
    this.#core = client;
  }

  tools(options?: CallOptions): Promise<ToolDefinition[]> {
    return runForJson(options, (cancel) => this.#core.tools(cancel));
  }

  call(
    tool: string,
    args: object = {},
    options?: RequestOptions & { onProgress?: (progress: Progress) => void },
  ): Promise<ToolResult> {
    const observe = options?.onProgress;
    const onProgress = observe && ((progress: string) => later(() => observe(JSON.parse(progress))));
    return runForJson(options, (cancel) =>
      this.#core.call(text(tool, "a tool"), JSON.stringify(args), options?.timeoutMs, onProgress, cancel),
    );
  }

  /** Sends any other request, such as `resources/read` or `prompts/get`, and gives its result. */
  request(method: string, params: object = {}, options?: RequestOptions): Promise<Record<string, unknown>> {
    return runForJson(options, (cancel) =>
      this.#core.request(text(method, "a method"), JSON.stringify(params), options?.timeoutMs, cancel),
    );
  }
}
