// What the tests' scripts may use, in the page and on Node.

import { Message } from "@a2a-js/sdk";
import * as meshling from "meshling";
import { call } from "./calling.js";
import { a2a, openAi } from "./clients.js";
import { serve } from "./serving.js";

const logged: string[] = [];
meshling.setLogger((level, message, cause) => logged.push(`${level}: ${message} ${cause ?? ""}`));

/** What `work` fails with, as plain data. */
async function failure(work: () => unknown): Promise<object> {
  try {
    await work();
  } catch (error) {
    return { ...(error as object), name: (error as Error).name, message: (error as Error).message };
  }
  throw new Error("it did not fail");
}

async function until(mesh: meshling.Mesh, isReached: (status: meshling.Status) => boolean): Promise<void> {
  for await (const status of mesh.watch()) if (isReached(status)) return;
  throw new Error("the member closed first");
}

async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

/** The texts of the artifacts that an agent streams to the official client. */
async function streamWithA2aSdk(mesh: meshling.Mesh, peer: string, text: string): Promise<string[]> {
  const message = Message.fromJSON({ messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text }] });
  const request = { tenant: "", message, configuration: undefined, metadata: undefined };
  const events = await collect((await a2a(mesh, peer)).sendMessageStream(request));
  const parts = events.flatMap(({ payload }) => (payload?.$case === "artifactUpdate" ? (payload.value.artifact?.parts ?? []) : []));
  return parts.flatMap(({ content }) => (content?.$case === "text" ? [content.value] : []));
}

Object.assign(globalThis, meshling, { guide: { call, serve }, openAi, streamWithA2aSdk, logged, failure, until, collect });
