import { Mesh, MeshError } from "meshling";

export async function call(url: string, token: string) {
  const mesh = await Mesh.join({ url, token, state: "my-app" });

  const calc = await mesh.mcp("calc");
  const sum = await calc.call("add", { a: 2, b: 3 }, { signal: AbortSignal.timeout(5000) });
  console.info(sum.text);

  for await (const event of mesh.agent("shouter").stream("hello there")) {
    if (event.text) console.info(event.text);
  }

  const narrowed = mesh.attenuate({ rules: [{ services: ["mcp://calc"], tools: ["add"] }] });
  try {
    await narrowed.agent("shouter").send("hello");
  } catch (error) {
    if (error instanceof MeshError) console.info(error.outcome);
  }
  await mesh.close();
}
