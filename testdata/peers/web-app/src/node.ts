// Evaluates each script that it is sent, as the browser's driver does.

import { createInterface } from "node:readline";
import "./globals.js";

console.log(JSON.stringify({ node: process.version }));
for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(JSON.stringify({ ok: true, result: await (0, eval)(JSON.parse(line).script) }));
  } catch (error) {
    console.log(JSON.stringify({ ok: false, errors: [(error as Error).stack] }));
  }
}
