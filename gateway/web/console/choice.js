// The chosen tenant, team, user and message. They are kept in the URL's fragment, so that a reload, a link and Back all work.
import { element } from "../common/page.js";

export const choice = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The others belong to their tenant, so choosing a tenant drops them. */
function fragment(kind, id) {
  return `#${new URLSearchParams({ ...(kind !== "tenant" && choice()), [kind]: id })}`;
}

export function choose(kind, id) {
  location.hash = fragment(kind, id);
}

/** Adds no step to the history, so that Back does not come to it again. */
export function chooseByDefault(kind, id) {
  if (!choice()[kind]) location.replace(fragment(kind, id));
}

/** A button that chooses a tenant, a team, a user or a message. */
export function chooser(kind, id, label = id) {
  const button = element("button", { type: "button", className: "id", value: id, onclick: () => choose(kind, id) }, label);
  button.dataset.chooses = kind;
  button.ariaPressed = choice()[kind] === id;
  return button;
}

/** A list of choosers is one stop for the Tab key, and the arrow keys move within it. */
addEventListener("keydown", (event) => {
  if (!event.target.dataset?.chooses) return;
  const buttons = [...event.target.closest("ul, tbody").querySelectorAll("[data-chooses]")];
  // The browser's own Tab then goes on from the list's end.
  if (event.key === "Tab") return buttons.at(event.shiftKey ? 0 : -1).focus({ preventScroll: true });
  const at = buttons.indexOf(event.target);
  const next = { ArrowLeft: at - 1, ArrowUp: at - 1, ArrowRight: at + 1, ArrowDown: at + 1, Home: 0, End: buttons.length - 1 };
  if (!(event.key in next) || event.altKey || event.metaKey) return;
  event.preventDefault();
  buttons[next[event.key]]?.focus();
});

export function markChosen() {
  const chosen = choice();
  for (const button of document.querySelectorAll("[data-chooses]")) {
    button.ariaPressed = chosen[button.dataset.chooses] === button.value;
  }
}
