import { reasonToTell } from "./core.js";
import type * as core from "./core/meshling.js";
import { optionalText } from "./errors.js";
import type { Progress, ToolDefinition } from "./mcp-client.js";
import type { Caller } from "./types.js";

const RESULT_MEMBERS = ["content", "structuredContent", "isError", "_meta", "text"];
const CONTENT_TYPES = ["text", "image", "audio", "resource", "resource_link"];

/** A function as an MCP tool. Without an `inputSchema` it takes any object. */
export interface Tool<Arguments = any> extends Partial<ToolDefinition> {
  name: string;
  /**
   * Returns a text, any other JSON value, or a whole result, as in MCP: `{ content: [...] }`.
   * Its arguments are the caller's, and have not been checked against the schema.
   */
  run(args: Arguments, invocation: Invocation): unknown;
}

/** One call, which has been authorized. */
export interface Invocation {
  caller: Caller;
  /** Fires if the call is cancelled. */
  signal: AbortSignal;
  report(progress: Progress): void;
}

/** @internal */
export function definitionsOf(tools: Tool[]): string {
  const names = new Set<string>();
  const definitions = tools.map((tool) => {
    if (typeof tool.run !== "function") throw new TypeError(`the tool ${tool.name} needs the function run`);
    if (names.has(tool.name)) throw new TypeError(`two tools are named ${tool.name}`);
    names.add(tool.name);
    const { name, title, description, inputSchema = { type: "object" }, outputSchema, annotations } = tool;
    return { name, title, description, inputSchema, outputSchema, annotations };
  });
  return JSON.stringify(definitions);
}

/** @internal */
export function handlerOfTools([...tools]: Tool[]) {
  return async (position: number, args: string, given: core.Invocation, signal: AbortSignal): Promise<string> => {
    const tool = tools[position]!;
    // A tool may keep its invocation past its end.
    let open: core.Invocation | undefined = given;
    const report = ({ done, total, message }: Progress) => open?.report(done, total, optionalText(message, "a message"));
    try {
      const value = await tool.run(JSON.parse(args), { caller: JSON.parse(given.caller()), signal, report });
      return JSON.stringify(isWholeResult(value) ? { result: { ...value, text: undefined } } : { value: value === undefined ? "" : value });
    } catch (thrown) {
      const text = reasonToTell(`the tool ${tool.name}`, thrown, signal);
      return JSON.stringify({ result: { content: [{ type: "text", text }], isError: true } });
    } finally {
      open = undefined;
      given.free();
    }
  };
}

/** Ordinary data may have a member `content` too. */
function isWholeResult(value: any): value is object {
  const hasBlocks = Array.isArray(value?.content) && value.content.every((block: any) => CONTENT_TYPES.includes(block?.type));
  return hasBlocks && Object.keys(value).every((member) => RESULT_MEMBERS.includes(member));
}
