// The official clients on the mesh's `fetch`, as the guide shows them.

import { Message } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from "@a2a-js/sdk/client";
import type { Mesh } from "meshling";
import OpenAI from "openai";

export function openAi(mesh: Mesh, service: string): OpenAI {
  return new OpenAI({
    baseURL: `${mesh.url(service)}/v1`,
    fetch: mesh.fetch,
    apiKey: "unused",
    maxRetries: 0,
    dangerouslyAllowBrowser: true,
  });
}

/** The texts of the artifacts that the agent streams. */
export async function streamWithA2aSdk(mesh: Mesh, peer: string, text: string): Promise<string[]> {
  const factory = new ClientFactory({
    transports: [new JsonRpcTransportFactory({ fetchImpl: mesh.fetch })],
    cardResolver: new DefaultAgentCardResolver({ fetchImpl: mesh.fetch }),
  });
  const client = await factory.createFromUrl(`${mesh.url("a2a://agent", { peer })}/`);
  const message = Message.fromJSON({ messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text }] });
  const texts: string[] = [];
  for await (const { payload } of client.sendMessageStream({ tenant: "", message, configuration: undefined, metadata: undefined })) {
    const parts = payload?.$case === "artifactUpdate" ? (payload.value.artifact?.parts ?? []) : [];
    texts.push(...parts.flatMap(({ content }) => (content?.$case === "text" ? [content.value] : [])));
  }
  return texts;
}
