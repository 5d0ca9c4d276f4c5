import { type Agent, type Mesh, type Tool, ToolError } from "meshling";

const shouter: Agent = {
  description: "Answers louder, word by word.",
  async *answer({ text }) {
    for (const word of text.split(" ")) yield `${word.toUpperCase()}! `;
  },
};

const repeat: Tool = {
  name: "repeat",
  inputSchema: { type: "object", properties: { text: { type: "string" } } },
  run({ text }) {
    if (typeof text !== "string") throw new ToolError("give a text");
    return text.repeat(2);
  },
};

export async function serve(mesh: Mesh) {
  await mesh.acceptA2a("shouter", shouter, { announce: true });
  await mesh.serveMcp("words", [repeat], { announce: true });
}
