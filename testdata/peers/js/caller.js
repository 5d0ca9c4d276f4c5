// Calls an agent through a relay with only what a browser has: WebSocket and Noise.
// Usage: node caller.js STATE_DIR ROUTER_ADDRESS AGENT_PEER_ID. Prints one line of JSON.

import { readFileSync } from "node:fs";
import { noise } from "@chainsafe/libp2p-noise";
import { yamux } from "@chainsafe/libp2p-yamux";
import { circuitRelayTransport } from "@libp2p/circuit-relay-v2";
import { privateKeyFromProtobuf } from "@libp2p/crypto/keys";
import { identify } from "@libp2p/identify";
import { webSockets } from "@libp2p/websockets";
import { multiaddr } from "@multiformats/multiaddr";
import { lpStream } from "it-length-prefixed-stream";
import { createLibp2p } from "libp2p";

const [stateDir, routerAddress, agent] = process.argv.slice(2);
/** @type {string} */
const token = JSON.parse(readFileSync(`${stateDir}/credential.json`, "utf8")).biscuit;
const onCircuits = { runOnLimitedConnection: true };

const node = await createLibp2p({
  privateKey: privateKeyFromProtobuf(readFileSync(`${stateDir}/identity.key`)),
  transports: [webSockets(), circuitRelayTransport()],
  connectionEncrypters: [noise()],
  streamMuxers: [yamux()],
  services: { identify: identify() },
});

/**
 * Shows the token, and fails unless the peer answers with success.
 * @param {Awaited<ReturnType<typeof node.dial>>} connection
 */
async function handshake(connection) {
  const biscuit = Buffer.from(token, "base64");
  // Field 1, with a length of two varint bytes.
  const header = Buffer.from([0x0a, (biscuit.length & 0x7f) | 0x80, biscuit.length >> 7]);
  const frames = lpStream(await connection.newStream("/mesh/auth/1.0.0", onCircuits));
  await frames.write(Buffer.concat([header, biscuit]));
  const [field, success] = (await frames.read()).subarray();
  if (field !== 0x08 || success !== 1) throw new Error(`${connection.remotePeer} refused`);
}

await handshake(await node.dial(multiaddr(routerAddress)));
const circuit = await node.dial(multiaddr(`${routerAddress}/p2p-circuit/p2p/${agent}`));
await handshake(circuit);

// It half-closes after its request, as a stream that is piped to does.
const stream = await circuit.newStream("/libp2p-http", onCircuits);
const head = `GET /a2a/agent/hello HTTP/1.1\r\nHost: ${agent}\r\nX-Mesh-Biscuit: ${token}\r\n\r\n`;
await stream.sink([Buffer.from(head)]);
let response = "";
for await (const chunk of stream.source) response += Buffer.from(chunk.subarray());

console.log(JSON.stringify({ peer_id: node.peerId, security: circuit.encryption, response }));
await node.stop();
