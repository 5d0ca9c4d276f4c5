// The official TypeScript client as a harness: it calls each tool that it is told to.
// Usage: node harness.js (URL TOKEN | -- COMMAND…). One line of JSON in, one line out.

import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

const [url, second, ...rest] = process.argv.slice(2);
const env = /** @type {Record<string, string>} */ (process.env);
const requestInit = { headers: { authorization: `Bearer ${second}` } };
const transport =
  url === "--"
    ? new StdioClientTransport({ command: second, args: rest, env })
    : new StreamableHTTPClientTransport(new URL(url), { requestInit });

const client = new Client({ name: "harness", version: "1" });
const changed = new Promise((resolve) => client.setNotificationHandler(ToolListChangedNotificationSchema, resolve));
await client.connect(transport);
const names = async () => (await client.listTools()).tools.map((tool) => tool.name);
console.log(JSON.stringify({ tools: await names() }));

for await (const line of createInterface({ input: process.stdin })) {
  const { cmd, name, args } = JSON.parse(line);
  /** @type {Record<string, () => Promise<unknown>>} */
  const commands = {
    call: () => client.callTool({ name, arguments: args }),
    changed: () => changed.then(names),
    list: async () => (await client.listTools()).tools,
  };
  const result = await commands[cmd]();
  console.log(JSON.stringify({ ok: true, result }));
}
await client.close();
