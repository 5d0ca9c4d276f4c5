// Calls an agent through a relay, on js-libp2p.
// Usage: node caller.js STATE_DIR ROUTER_ADDRESS AGENT_PEER_ID. Prints one line of JSON.

import { readFileSync } from "node:fs";
import { join } from "./libp2p-member.js";

const [stateDir, routerAddress, agent] = process.argv.slice(2);
const token = JSON.parse(readFileSync(`${stateDir}/credential.json`, "utf8")).biscuit;

const { node, reach } = await join(readFileSync(`${stateDir}/identity.key`), token, routerAddress);
const { security, get } = await reach(agent);
console.log(JSON.stringify({ peer_id: node.peerId, security, response: await get("/a2a/agent/hello") }));
await node.stop();
