/**
 * An element. Text only ever becomes a text node, since much of it comes from other servers.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Record<string, unknown>} properties
 * @param {(Node | string | false | null | undefined)[]} children
 */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children.flatMap((child) => (child ? [child] : [])));
  return made;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} text @param {"good" | "warn" | "bad"} tone */
export function announce(text, tone = "good") {
  Object.assign(byId("notice"), { textContent: text, className: tone });
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  return element("label", {}, label, control, hint && element("span", { className: "quiet" }, hint));
}

/** @param {[string, string][]} options the value and the label of each */
export function choice(options) {
  return element("select", {}, ...options.map(([value, label]) => element("option", { value }, label)));
}

/**
 * A modal form. It stays open if `submit` fails, which it shows, or returns false.
 * @param {string} title
 * @param {string} verb
 * @param {Node[]} fields
 * @param {() => Promise<boolean | void>} submit
 */
export function openDialog(title, verb, fields, submit) {
  const failure = element("p", { className: "banner bad", role: "alert" });
  const confirm = element("button", { className: "primary" }, verb);
  const close = element("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const actions = element("div", { className: "actions" }, close, confirm);
  const form = element("form", {}, element("h2", {}, title), ...fields, failure, actions);
  const dialog = element("dialog", { ariaLabel: title, onclose: () => dialog.remove() }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (confirm.ariaBusy === "true") return;
    [confirm.ariaBusy, failure.textContent] = ["true", ""];
    try {
      if ((await submit()) !== false) dialog.close();
    } catch (error) {
      failure.textContent = reason(error);
    }
    confirm.ariaBusy = "false";
  };
  document.body.append(dialog);
  dialog.showModal();
}
