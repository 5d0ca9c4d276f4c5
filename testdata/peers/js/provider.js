// An authorization server that we did not write, oidc-provider, and an MCP server on the official
// SDK that takes only its tokens. Prints the MCP server's URL once both are listening.
import { once } from "node:events";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import Provider from "oidc-provider";

/** @returns {Promise<[import("node:http").Server, string]>} */
async function listening() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  return [server, `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`];
}

const [[authServer, issuer], [mcpServer, origin]] = [await listening(), await listening()];
const [resource, scope] = [`${origin}/mcp`, "notes:read"];
const provider = new Provider(issuer, {
  scopes: ["openid", "offline_access", scope],
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    deviceFlow: { enabled: true },
    resourceIndicators: { enabled: true, getResourceServerInfo: () => ({ scope, audience: resource, accessTokenFormat: "opaque" }) },
  },
});
authServer.on("request", provider.callback());
const seen = { refreshes: 0, revocations: 0 };
provider.on("grant.success", (context) => (seen.refreshes += Number(context.oidc.params?.grant_type === "refresh_token")));
provider.on("grant.revoked", () => seen.revocations++);

mcpServer.on("request", async (request, response) => {
  const json = (/** @type {unknown} */ body) => response.setHeader("content-type", "application/json").end(JSON.stringify(body));
  if (request.url === "/seen") return json(seen);
  if (request.url === "/.well-known/oauth-protected-resource/mcp") {
    return json({ resource, authorization_servers: [issuer], scopes_supported: [scope] });
  }
  const token = await provider.AccessToken.find(request.headers.authorization?.slice("Bearer ".length) ?? "");
  if (token?.aud !== resource) return response.writeHead(401, { "www-authenticate": "Bearer" }).end();
  if (request.method !== "POST") return response.writeHead(405).end();

  const server = new McpServer({ name: "notes", version: "1.0.0" });
  server.registerTool("greet", { description: "Greets whoever has logged in." }, () => ({
    content: [{ type: "text", text: `Hello, ${token.accountId}` }],
  }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response);
});
console.log(JSON.stringify({ url: resource }));
