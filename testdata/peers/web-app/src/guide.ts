// The code of docs/web.md.

import { Mesh, MeshError, ToolError } from "meshling";

export async function call(url: string, token: string) {
  const mesh = await Mesh.join({ url, token, state: "my-app" });

  const calc = await mesh.mcp("calc");
  const sum = await calc.call("add", { a: 2, b: 3 }, { signal: AbortSignal.timeout(5000) });
  console.info(sum.text);

  const narrowed = mesh.attenuate({ rules: [{ services: ["mcp://calc"], tools: ["add"] }] });
  try {
    for await (const event of narrowed.agent("shouter").stream("hello")) console.info(event.text);
  } catch (error) {
    if (error instanceof MeshError) console.info(error.outcome);
  }
  return mesh;
}

export async function serve(mesh: Mesh) {
  const shouter = {
    description: "Answers louder, word by word.",
    async *answer({ text }: { text: string }) {
      for (const word of text.split(" ")) yield `${word.toUpperCase()}! `;
    },
  };
  await mesh.acceptA2a("shouter", shouter, { announce: true });

  await mesh.serveMcp("words", [
    {
      name: "repeat",
      inputSchema: { type: "object", properties: { text: { type: "string" } } },
      run({ text }, { caller }) {
        if (typeof text !== "string") throw new ToolError("give a text");
        return `${text}${text}, ${caller.peerId}`;
      },
    },
  ]);
}
