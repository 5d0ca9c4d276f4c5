import { announce, reason } from "./dom.js";

export class ApiError extends Error {
  /** @param {number} status @param {any} body */
  constructor(status, body) {
    const errors = body.errors?.map((/** @type {{message: string}} */ error) => error.message);
    super(body.detail ?? body.error ?? errors?.join("; ") ?? `status ${status}`);
    this.status = status;
    this.body = body;
  }
}

/**
 * The answer of a route. An edit that was not saved is a failure too.
 * @param {string} method
 * @param {string[]} path its segments
 * @param {{body?: unknown, query?: Record<string, string>}} [sent]
 * @returns {Promise<any>}
 */
export async function api(method, path, { body, query } = {}) {
  const token = sessionStorage.getItem("token");
  const url = `/${path.map(encodeURIComponent).join("/")}${query ? `?${new URLSearchParams(query)}` : ""}`;
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok || answer.errors) throw new ApiError(response.status, answer);
  return answer;
}

/**
 * Starts a login in a popup, whose last page tells this one.
 * @param {string} credential
 * @param {string[]} [scopes]
 */
export async function connect(credential, scopes) {
  // Before any waiting, or the browser would take it for an advertisement.
  const popup = window.open("about:blank", "login", "popup,width=520,height=720");
  try {
    if (!popup) throw new Error("Allow popups for this page, then try again.");
    const body = { credential_id: credential, scopes };
    popup.location.href = (await api("POST", ["api", "oauth", "login"], { body })).authorization_url;
    announce(`Finish logging in to ${credential} in the other window.`, "warn");
  } catch (error) {
    popup?.close();
    announce(reason(error), "bad");
  }
}
