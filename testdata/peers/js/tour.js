// The official TypeScript client as a harness that uses all of MCP. It signs its answers with NAME.
// Usage: node tour.js NAME ROOT (URL TOKEN | -- COMMAND…). One line of JSON in, one line out.

import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const [name, firstRoot, url, second, ...rest] = process.argv.slice(2);
const env = /** @type {Record<string, string>} */ (process.env);
const requestInit = { headers: { authorization: `Bearer ${second}` } };
const transport =
  url === "--"
    ? new StdioClientTransport({ command: second, args: rest, env })
    : new StreamableHTTPClientTransport(new URL(url), { requestInit });

const capabilities = { sampling: {}, elicitation: { form: {}, url: {} }, roots: { listChanged: true } };
const client = new Client({ name: "tour", version: "1" }, { capabilities });
/** @type {Record<string, unknown[]>} */
const heard = { questions: [], roots: [], progress: [], logs: [], updates: [] };
let root = firstRoot;
let mayAnswer = Promise.resolve();
let release = () => {};
/** @type {Promise<unknown>} */
let begun;

/** @param {{_meta?: unknown}} question */
function asked({ _meta, ...question }) {
  heard.questions.push(question);
  return mayAnswer;
}

client.setRequestHandler(types.CreateMessageRequestSchema, async ({ params }) => {
  await asked(params);
  return { role: "assistant", model: name, content: { type: "text", text: `${name} says so` } };
});
client.setRequestHandler(types.ElicitRequestSchema, async ({ params }) => {
  await asked({ mode: "form", ...params });
  if (params.mode === "url") return { action: "accept" };
  const required = params.requestedSchema.required ?? [];
  return { action: "accept", content: Object.fromEntries(required.map((field) => [field, name])) };
});
client.setRequestHandler(types.ListRootsRequestSchema, () => {
  heard.roots.push(root);
  return { roots: [{ uri: root, name }] };
});
client.setNotificationHandler(types.LoggingMessageNotificationSchema, ({ params }) => void heard.logs.push(params));
client.setNotificationHandler(types.ResourceUpdatedNotificationSchema, ({ params }) => void heard.updates.push(params.uri));
// Not `onprogress`, which loses a notification that is read together with the result.
client.setNotificationHandler(types.ProgressNotificationSchema, ({ params }) => {
  if (params.progressToken === name) heard.progress.push([params.progress, params.total]);
});

/** @type {Record<string, (params: any) => unknown>} */
const commands = {
  tools: async () => (await client.listTools()).tools,
  prompts: async () => (await client.listPrompts()).prompts,
  resources: async () => (await client.listResources()).resources,
  templates: async () => (await client.listResourceTemplates()).resourceTemplates,
  call: (params) => client.callTool(params),
  read: (params) => client.readResource(params),
  prompt: (params) => client.getPrompt(params),
  complete: (params) => client.complete(params),
  subscribe: (params) => client.subscribeResource(params),
  level: ({ level }) => client.setLoggingLevel(level),
  heard: ({ kind }) => heard[kind],
  forget: () => Object.values(heard).forEach((events) => events.splice(0)),
  move({ uri }) {
    root = uri;
    return client.sendRootsListChanged();
  },
  // Starts a call that asks for progress, and whose questions are not answered until `finish`.
  begin(params) {
    mayAnswer = new Promise((resolve) => (release = resolve));
    begun = client.callTool({ ...params, _meta: { progressToken: name } });
    begun.catch(() => {});
  },
  finish() {
    release();
    return begun;
  },
  async task(params) {
    // The client makes a task only if the list and the server's capabilities both offer one.
    await client.listTools();
    let created = false;
    for await (const message of client.experimental.tasks.callToolStream(params)) {
      created ||= message.type === "taskCreated";
      if (message.type === "error") throw message.error;
      if (message.type === "result" && created) return message.result;
    }
    throw new Error("the call did not become a task");
  },
};

/** Hides times and random IDs, also in a blob, which it shows byte for byte. @type {(key: string, value: unknown) => unknown} */
function steady(key, value) {
  if (typeof value !== "string") return value;
  const text = key === "blob" ? Buffer.from(value, "base64").toString("latin1") : value;
  return text.replace(/(?<=created at ).*/s, "TIME").replace(/^[0-9a-f-]{32,36}$/, "ID");
}

await client.connect(transport);
console.log(JSON.stringify({ modern: false, instructions: client.getInstructions() }));
for await (const line of createInterface({ input: process.stdin })) {
  const { cmd, ...params } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ ok: true, result: (await commands[cmd](params)) ?? null }, steady));
  } catch (error) {
    if (!(error instanceof types.McpError)) throw error;
    console.log(JSON.stringify({ ok: false, code: error.code, message: error.message, data: error.data }, steady));
  }
}
await client.close();
