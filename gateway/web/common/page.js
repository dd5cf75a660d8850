// What both pages need. Text reaches the document only as text nodes, so no id or message can become markup.

const PROBLEM_MS = 8000;
const REQUEST_TIMEOUT_MS = 15_000;
let problemTimer;

export const TRANSPORTS = { websocket: "WebSocket", sse: "SSE" };

export const byId = (id) => document.getElementById(id);

/** `element("p", {className: "quiet"}, "text", child)`. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Leaves equal text alone, so that a selection survives and a screen reader does not repeat it. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Gives `parent` one child for each key, in order. A key keeps its child, and so the keyboard's focus.
 * `create(key)` makes a missing child, and `update(child, key)` is called for all.
 */
export function showKeyed(parent, keys, create, update = () => {}) {
  const wanted = new Set(keys);
  for (const child of [...parent.children]) if (!wanted.has(child.key)) child.remove();
  const kept = new Map([...parent.children].map((child) => [child.key, child]));
  let next = parent.firstElementChild;
  for (const key of wanted) {
    const child = kept.get(key) ?? Object.assign(create(key), { key });
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    update(child, key);
  }
}

export function showProblem(error) {
  byId("problem").textContent = error.message;
  clearTimeout(problemTimer);
  problemTimer = setTimeout(() => byId("problem").replaceChildren(), PROBLEM_MS);
}

/** The form is not submitted again until `work` has ended. */
export function onSubmit(form, work) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      await work(form.elements);
    } catch (error) {
      showProblem(error);
    } finally {
      form.ariaBusy = null;
    }
  });
}

/** `body` is JSON text, and so is the result. A refusal becomes an error with the server's message, `status` and `text`. */
export async function request(method, path, { headers, body } = {}) {
  let response, text;
  try {
    // Not from the cache, where a call would also queue behind an equal one that hangs.
    response = await fetch(path, { method, headers, body, cache: "no-store", signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    text = await response.text();
  } catch {
    throw new Error("The server does not answer.");
  }
  if (response.ok) return text;
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const message = (isJson && JSON.parse(text).message) || `The server answered with HTTP ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status, text });
}
