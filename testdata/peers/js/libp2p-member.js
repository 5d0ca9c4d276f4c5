// A member on js-libp2p, with only what a browser has: WebSocket and Noise. It is given its
// credential, and verifies nobody's.

import { noise } from "@chainsafe/libp2p-noise";
import { yamux } from "@chainsafe/libp2p-yamux";
import { circuitRelayTransport } from "@libp2p/circuit-relay-v2";
import { privateKeyFromProtobuf } from "@libp2p/crypto/keys";
import { identify } from "@libp2p/identify";
import { webSockets } from "@libp2p/websockets";
import { multiaddr } from "@multiformats/multiaddr";
import { lpStream } from "it-length-prefixed-stream";
import { createLibp2p } from "libp2p";

/** @typedef {Awaited<ReturnType<Awaited<ReturnType<typeof createLibp2p>>["dial"]>>} Connection */

const onCircuits = { runOnLimitedConnection: true };

/** @param {string} text */
export const fromBase64 = (text) => Uint8Array.from(atob(text), (char) => char.charCodeAt(0));

/**
 * Returns once the router has admitted it.
 * @param {Uint8Array} key @param {string} token @param {string} routerAddress
 */
export async function join(key, token, routerAddress) {
  const node = await createLibp2p({
    privateKey: privateKeyFromProtobuf(key),
    transports: [webSockets(), circuitRelayTransport()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    services: { identify: identify() },
    // In a browser it would not dial loopback.
    connectionGater: { denyDialMultiaddr: () => false },
  });
  await handshake(await node.dial(multiaddr(routerAddress)), token);

  /** @param {string} peer */
  async function reach(peer) {
    const circuit = await node.dial(multiaddr(`${routerAddress}/p2p-circuit/p2p/${peer}`));
    await handshake(circuit, token);
    return { security: circuit.encryption, get: (/** @type {string} */ path) => get(circuit, token, path) };
  }
  return { node, reach };
}

/**
 * Shows the token, and fails unless the peer answers with success.
 * @param {Connection} connection @param {string} token
 */
async function handshake(connection, token) {
  const biscuit = fromBase64(token);
  const frames = lpStream(await connection.newStream("/mesh/auth/1.0.0", onCircuits));
  // Field 1, with a length of two varint bytes.
  await frames.write(Uint8Array.of(0x0a, (biscuit.length & 0x7f) | 0x80, biscuit.length >> 7, ...biscuit));
  const [field, success] = (await frames.read()).subarray();
  if (field !== 0x08 || success !== 1) throw new Error(`${connection.remotePeer} refused`);
}

/**
 * The whole response, as text. It half-closes after its request, as a stream that is piped to does.
 * @param {Connection} circuit @param {string} token @param {string} path
 */
async function get(circuit, token, path) {
  const stream = await circuit.newStream("/libp2p-http", onCircuits);
  const head = `GET ${path} HTTP/1.1\r\nHost: ${circuit.remotePeer}\r\nX-Mesh-Biscuit: ${token}\r\n\r\n`;
  await stream.sink([new TextEncoder().encode(head)]);
  const decoder = new TextDecoder();
  let response = "";
  for await (const chunk of stream.source) response += decoder.decode(chunk.subarray(), { stream: true });
  return response;
}
