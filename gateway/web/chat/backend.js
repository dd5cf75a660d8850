// The demo's stand-in for your backend, which hands out tokens and changes access.
import { request } from "../common/page.js";

export async function call(method, path, body) {
  return (await request(method, path, { "X-Demo": "1" }, JSON.stringify(body))).json();
}

export const callTenant = (method, path, body) => call(method, `v1/tenants/acme/${path}`, body);
export const changeAccess = (change) => callTenant("POST", "acl", { changes: [change] });
export const muteFlag = (team) => `muted-${team}`;
