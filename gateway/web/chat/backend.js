// The demo's stand-in for your backend, which hands out tokens, keeps the history and changes access.
import { request, showProblem } from "../common/page.js";

export async function call(method, path, body) {
  return JSON.parse(await request(method, `/v1/${path}`, { headers: { "X-Demo": "1" }, body: JSON.stringify(body) }));
}

export const accessCall = (change) => ["POST", "tenants/acme/acl", { changes: [change] }];

/** A call about a team, in a user's name. A real backend would know the user from their login. */
export const callAs = (user, method, team, path) => call(method, `demo/users/${user}/teams/${encodeURIComponent(team)}/${path}`);

/** Without an answer, or with a failure of the server, nobody knows yet whether the change has been made. */
export function showUnsaved({ status, message }) {
  const outcome = status < 500 ? "The change was refused." : "The change was not confirmed, and may still take effect.";
  showProblem(new Error(`${outcome} ${message}`));
}
