// Calls to the HTTP API. Paths are relative, so that they work under any proxy's prefix.
import { request } from "../common/page.js";

const STORED_KEY = "gateway-api-key";

export const hasKey = () => STORED_KEY in sessionStorage;
export const setKey = (key) => sessionStorage.setItem(STORED_KEY, key);
export const forgetKey = () => sessionStorage.removeItem(STORED_KEY);

/** `path` is a list of segments, and `body` is JSON text. */
export async function call(path, { query = {}, body } = {}) {
  if (path.some((segment) => /^\.\.?$/.test(segment))) throw new Error('A browser cannot put the id "." or ".." in a URL.');
  const url = `v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`;
  // A header is bytes, which the browser takes one from each character.
  const key = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(STORED_KEY)));
  return (await request(body ? "POST" : "GET", url, { Authorization: `Bearer ${key}` }, body)).json();
}

/** Runs `work` now, and again that long after each run, while the tab can be seen. */
export async function poll(milliseconds, work) {
  for (;;) {
    if (!document.hidden) await work();
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}
