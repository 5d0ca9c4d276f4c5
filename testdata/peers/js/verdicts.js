// What the official TypeScript client makes of some servers. It lists each one's tools, and calls one.
// In: a line of JSON, {limit, servers: {case: {tool, url | command}}}. Out: {case: the result's text, or null}.

import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

/** @param {{tool: string, url?: string, command?: string[]}} server */
function transportTo({ url = "", command }) {
  if (command) return new StdioClientTransport({ command: command[0], args: command.slice(1), stderr: "ignore" });
  return url.includes("legacy") ? new SSEClientTransport(new URL(url)) : new StreamableHTTPClientTransport(new URL(url));
}

/** @param {Client} client @param {{tool: string}} server */
async function textFrom(client, server) {
  await client.connect(transportTo(server));
  await client.listTools();
  const { content } = await client.callTool({ name: server.tool, arguments: {} });
  return /** @type {{text?: string}[]} */ (content).map((block) => block.text ?? "").join("");
}

for await (const line of createInterface({ input: process.stdin })) {
  const { limit, servers } = JSON.parse(line);
  const verdicts = Object.entries(servers).map(async ([name, server]) => {
    const client = new Client({ name: "verdicts", version: "1" });
    const late = new Promise((resolve) => setTimeout(resolve, limit * 1000, null));
    const text = await Promise.race([textFrom(client, server).catch(() => null), late]);
    client.close().catch(() => {});
    return [name, text];
  });
  console.log(JSON.stringify(Object.fromEntries(await Promise.all(verdicts))));
}
process.exit();
