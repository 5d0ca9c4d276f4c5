import { Mesh } from "meshling";

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {{ url: string, token: string, shell: string }} */
const invitation = await (await fetch("/invitation")).json();

try {
  const mesh = await Mesh.join({ url: invitation.url, token: invitation.token, state: "example" });
  offerCalculator(mesh);
  await answerAsAgent(mesh);
  element("member").hidden = false;
  for await (const { isReachable } of mesh.watch()) {
    element("standing").textContent = isReachable ? `Joined as ${mesh.peerId}` : "Reconnecting…";
  }
} catch (error) {
  element("standing").textContent = `Could not join: ${/** @type {Error} */ (error).message}`;
}

/** @param {Mesh} mesh */
function offerCalculator(mesh) {
  const form = /** @type {HTMLFormElement} */ (element("sum"));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      const calc = await mesh.mcp("calc");
      const sum = await calc.call("add", { a: form.a.valueAsNumber, b: form.b.valueAsNumber });
      element("result").textContent = `= ${sum.text}`;
    } catch (error) {
      element("result").textContent = /** @type {Error} */ (error).message;
    }
  });
}

/** @param {Mesh} mesh */
async function answerAsAgent(mesh) {
  await mesh.acceptA2a("agent", {
    description: "Answers from a web page.",
    answer({ text, caller }) {
      const line = element("heard").appendChild(document.createElement("li"));
      line.textContent = `“${text}”, from ${caller.peerId}`;
      return `The page has heard: ${text}`;
    },
  });
  element("command").textContent = `${invitation.shell} ask ${mesh.peerId} hello`;
}
