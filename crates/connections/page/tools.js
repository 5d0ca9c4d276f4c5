import { ApiError, api, connect } from "./api.js";
import { choice, element, field, openDialog } from "./dom.js";

/** @typedef {{name: string, description?: string, inputSchema: any}} Tool */

/** @type {Record<string, unknown>} */
const BLANKS = { string: "", number: 0, integer: 0, boolean: false, array: [], object: {} };

/** The required arguments, ready to be filled in. @param {Tool} tool */
function blankArguments({ inputSchema: { required = [], properties = {} } }) {
  const blank = (/** @type {string} */ name) => [name, properties[name]?.default ?? BLANKS[properties[name]?.type] ?? null];
  return JSON.stringify(Object.fromEntries(required.map(blank)), null, 2);
}

/** @param {string} server */
export async function tryTool(server) {
  /** @type {{tools: Tool[]}} */
  const { tools } = await api("GET", ["api", "mcp", server, "tools"]);
  if (!tools.length) throw new Error(`${server} has no tools.`);
  const picker = choice(tools.map(({ name }) => [name, name]));
  const about = element("p", { className: "quiet" });
  const input = element("textarea", { rows: 5, spellcheck: false, required: true });
  const output = element("pre", { role: "log", tabIndex: 0, ariaLabel: "Result" });
  const consent = element("button", { type: "button", hidden: true }, "Connect again");
  const pick = () => {
    const tool = tools[picker.selectedIndex];
    [about.textContent, input.value, output.textContent] = [tool.description ?? "", blankArguments(tool), ""];
  };
  picker.onchange = pick;
  pick();

  const fields = [field("Tool", picker), about, field("Arguments, as JSON", input), output, consent];
  openDialog(`Try ${server}`, "Run", fields, async () => {
    [output.textContent, consent.hidden] = ["", true];
    const body = { tool: picker.value, arguments: JSON.parse(input.value) };
    const { result } = await api("POST", ["api", "mcp", server, "invoke"], { body }).catch((error) => {
      if (error instanceof ApiError && error.body.credential_id) {
        Object.assign(consent, { hidden: false, onclick: () => connect(error.body.credential_id, error.body.scopes) });
      }
      throw error;
    });
    const text = result.content.map((/** @type {any} */ block) => block.text ?? `[${block.type}]`).join("\n");
    if (result.isError) throw new Error(text || "The tool failed.");
    output.textContent = text || JSON.stringify(result.structuredContent ?? "Done.", null, 2);
    return false;
  });
}
