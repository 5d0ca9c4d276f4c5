// One small server on a version of the TypeScript SDK, set up as that version's README does it.
// Usage: node sdk-server.js (1.0 | 1 | 2) (stdio | sse | streamable-http | modern-stdio | modern-http) [PORT]

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";

const [version, transport, port] = process.argv.slice(2);
const info = [{ name: "sums", version: "1" }, { capabilities: { tools: {} } }];
const list = async () => ({ tools: ["add", "pid"].map((name) => ({ name, inputSchema: { type: "object" } })) });
/** @param {{params: {name: string, arguments: {a: number, b: number}}}} request */
const call = async ({ params: { name, arguments: given } }) => ({
  content: [{ type: "text", text: String(name === "add" ? given.a + given.b : process.pid) }],
});
/** @param {import("node:http").RequestListener} listener */
const listen = (listener) => createServer(listener).listen(Number(port), "127.0.0.1");

async function version1() {
  const sdk = version === "1.0" ? "mcp-sdk-1.0" : "@modelcontextprotocol/sdk";
  const { Server } = await import(`${sdk}/server/index.js`);
  const { CallToolRequestSchema, ListToolsRequestSchema } = await import(`${sdk}/types.js`);
  /** @param {object} connection */
  const serve = (connection) => {
    const server = new Server(...info);
    server.setRequestHandler(ListToolsRequestSchema, list);
    server.setRequestHandler(CallToolRequestSchema, call);
    return server.connect(connection);
  };
  const sessions = new Map();
  if (transport === "stdio") {
    const { StdioServerTransport } = await import(`${sdk}/server/stdio.js`);
    await serve(new StdioServerTransport());
  } else if (transport === "sse") {
    const { SSEServerTransport } = await import(`${sdk}/server/sse.js`);
    listen(async (request, response) => {
      const session = sessions.get(request.url?.split("sessionId=")[1]);
      if (request.method !== "GET") {
        return session ? session.handlePostMessage(request, response) : response.writeHead(404).end();
      }
      const opened = new SSEServerTransport("/messages", response);
      sessions.set(opened.sessionId, opened);
      await serve(opened);
    });
  } else {
    const { StreamableHTTPServerTransport } = await import(`${sdk}/server/streamableHttp.js`);
    listen(async (request, response) => {
      // A new transport refuses all but `initialize`, with a 400.
      let session = sessions.get(request.headers["mcp-session-id"]);
      if (!session) {
        const onsessioninitialized = (/** @type {string} */ id) => sessions.set(id, session);
        session = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
        await serve(session);
      }
      await session.handleRequest(request, response);
    });
  }
}

async function version2() {
  const scope = "@modelcontextprotocol";
  const { Server, createMcpHandler } = await import(`${scope}/server`);
  const build = () => {
    const server = new Server(...info);
    server.setRequestHandler("tools/list", list);
    server.setRequestHandler("tools/call", call);
    return server;
  };
  // `modern-stdio` and `modern-http` refuse every older client.
  const options = transport.startsWith("modern") ? { legacy: "reject" } : {};
  if (transport.endsWith("stdio")) {
    (await import(`${scope}/server/stdio`)).serveStdio(build, options);
  } else {
    listen((await import(`${scope}/node`)).toNodeHandler(createMcpHandler(build, options)));
  }
}

await (version === "2" ? version2() : version1());
