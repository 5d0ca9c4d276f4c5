// Starts a development mesh, and serves the page that joins it. `cargo xtask web-example` runs this.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { createServer } from "vite";

const meshling = resolve(process.env.MESHLING ?? "../../target/debug/meshling");
const mesh = spawn(meshling, ["dev", "mesh", "--transport", "ws", "--json"], { stdio: ["pipe", "pipe", "inherit"] });
mesh.on("exit", (status) => process.exit(status ?? 1));
process.on("exit", () => mesh.kill());

const [line] = await once(createInterface(mesh.stdout), "line");
const { control_plane_url: url, bootstrap_token_path: tokenPath } = JSON.parse(line);
const invitation = {
  url,
  token: readFileSync(tokenPath, "utf8").trim(),
  shell: [
    `AGENTMESH_CONTROL_PLANE_URL=${url}`,
    `AGENTMESH_BOOTSTRAP_TOKEN_PATH="${tokenPath}"`,
    `AGENTMESH_STATE_DIR="${join(dirname(tokenPath), "shell")}"`,
    `"${meshling}"`,
  ].join(" \\\n"),
};

const server = await createServer({
  root: import.meta.dirname,
  logLevel: "warn",
  resolve: { alias: { meshling: resolve(import.meta.dirname, "../dist/index.js") } },
  server: { host: "127.0.0.1", cors: false, fs: { allow: [resolve(import.meta.dirname, "..")] } },
  plugins: [
    {
      // A real site would give this only to a user who has logged in.
      name: "invitation",
      configureServer: ({ middlewares }) => () => {
        middlewares.use("/invitation", (_, response) => void response.end(JSON.stringify(invitation)));
      },
    },
  ],
  appType: "mpa",
});
await server.listen();
console.log(`Open ${server.resolvedUrls?.local[0]}`);
