// What both pages need. Text reaches the document only as text nodes, so no id or message can become markup.

const PROBLEM_MS = 6000;
let problemTimer;

export const byId = (id) => document.getElementById(id);

/** `element("p", {className: "quiet"}, "text", child)`. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function showProblem(error) {
  byId("problem").textContent = error.message;
  clearTimeout(problemTimer);
  problemTimer = setTimeout(() => byId("problem").replaceChildren(), PROBLEM_MS);
}

export function onSubmit(form, work) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    work(form.elements).catch(showProblem);
  });
}

/** `body` is JSON text. A refusal becomes an error with the server's message and the `status`. */
export async function request(method, path, headers, body) {
  const response = await fetch(path, { method, headers, body, signal: AbortSignal.timeout(30_000) });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: `HTTP ${response.status}` }));
  throw Object.assign(new Error(message), { status: response.status });
}
