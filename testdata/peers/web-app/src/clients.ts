import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from "@a2a-js/sdk/client";
import type { Mesh } from "meshling";
import OpenAI from "openai";

export function openAi(mesh: Mesh, service: string) {
  return new OpenAI({
    baseURL: `${mesh.url(service)}/v1`,
    fetch: mesh.fetch,
    apiKey: "unused",
    dangerouslyAllowBrowser: true, // There is no key to expose.
    maxRetries: 0, // Or it repeats a request that may have run.
  });
}

export function a2a(mesh: Mesh, peer: string) {
  const factory = new ClientFactory({
    transports: [new JsonRpcTransportFactory({ fetchImpl: mesh.fetch })],
    cardResolver: new DefaultAgentCardResolver({ fetchImpl: mesh.fetch }),
  });
  return factory.createFromUrl(`${mesh.url("a2a://agent", { peer })}/`);
}
