// Calls to the HTTP API. Paths are relative, so that they work under any proxy's prefix.
import { request } from "../common/page.js";

const STORED_KEY = "gateway-api-key";
/** A browser has six connections to a host. Calls that wait for Redis must leave some for those that ask the node. */
const MOST_CALLS = 4;

export const storedKey = () => sessionStorage.getItem(STORED_KEY);
export const storeKey = (key) => sessionStorage.setItem(STORED_KEY, key);
export const forgetKey = () => sessionStorage.removeItem(STORED_KEY);

/** Gets a "refused" event when the gateway no longer takes the stored key. */
export const keyEvents = new EventTarget();

/** `path` is a list of segments, and `body` is JSON text. */
export async function call(path, { query = {}, body, method = body ? "POST" : "GET", key = storedKey() } = {}) {
  if (path.some((segment) => /^\.\.?$/.test(segment))) throw new Error('A browser cannot put the id "." or ".." in a URL.');
  const url = `v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`;
  // A header is bytes, which the browser takes one from each character.
  const headers = { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` };
  try {
    return JSON.parse(await request(method, url, { headers, body }));
  } catch (error) {
    if (error.status === 401 && key === storedKey()) keyEvents.dispatchEvent(new Event("refused"));
    throw error;
  }
}

let calls = 0;
const waiting = [];

/** For every call that needs Redis. */
export async function callInTurn(path, options) {
  if (++calls > MOST_CALLS) await new Promise((resolve) => waiting.push(resolve));
  try {
    return await call(path, options);
  } finally {
    calls--;
    waiting.shift()?.();
  }
}

export const callTenant = (tenant, path, options) => callInTurn(["tenants", tenant, ...path], options);

/** Follows `next` until it has `most` of the items in `field`. The result's `next` tells whether there are more. */
export async function readPages(tenant, path, field, most, query) {
  let [items, next] = [[], undefined];
  do {
    const page = await callTenant(tenant, path, { query: { ...query, ...(next && { after: next }) } });
    [items, next] = [items.concat(page[field]), page.next];
  } while (next && items.length < most);
  return { [field]: items, next };
}
