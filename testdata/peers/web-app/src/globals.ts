// What the tests' scripts may use, in the page and on Node.

import * as meshling from "meshling";
import * as clients from "./clients.js";
import * as guide from "./guide.js";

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

Object.assign(globalThis, meshling, clients, { guide, logged, failure, until, collect });
