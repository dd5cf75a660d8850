// Drawing a view of a team: its messages, then the answers that are being written, then the user's unsent messages.
import { element, setText, showKeyed } from "../common/page.js";

const AT_END_PX = 24;
const CANNED = "canned text, not a model";

export class Timeline {
  #list;
  #user;
  #actions;
  #followsEnd = true;

  /** `actions` has a function for each button, which is given the button's line. */
  constructor(list, user, actions) {
    [this.#list, this.#user, this.#actions] = [list, user, actions];
    new ResizeObserver(() => this.#scroll()).observe(list);
    list.onscroll = () => (this.#followsEnd = list.scrollHeight - list.scrollTop - list.clientHeight < AT_END_PX);
  }

  followEnd() {
    this.#followsEnd = true;
  }

  show({ status, messages, items, writable }, unsent = []) {
    this.#list.dataset.status = status;
    // A finished answer becomes a message, with its key as the id.
    const answers = items.filter(({ key, text }) => text && !messages.some(({ id, from }) => !from && id === key));
    const lines = new Map([
      ...messages.map((message) => [message, this.#messageLine(message)]),
      ...answers.map((item) => [`${item.key} ${item.status} ${writable}`, answerLine(item, writable)]),
      ...unsent.map((line) => [line, unsentLine(line)]),
    ]);
    const hadFocus = this.#list.contains(document.activeElement);
    showKeyed(this.#list, lines.keys(), (key) => this.#draw(lines.get(key)), (item, key) => setText(item.lastChild, lines.get(key).text));
    if (hadFocus && !this.#list.contains(document.activeElement)) this.#list.focus({ preventScroll: true });
    this.#scroll();
  }

  #messageLine({ id, from, data }) {
    const text = typeof data?.text === "string" ? data.text : JSON.stringify(data);
    if (!from) return { kind: "backend", heading: data?.canned ? `${CANNED} · ${data.canned}` : "backend", text };
    return from === this.#user ? { kind: "own", heading: from, text, id, buttons: id && ["Delete"] } : { kind: "other", heading: from, text };
  }

  #draw(line) {
    const button = (name) => element("button", { onclick: () => this.#actions[name](line) }, name);
    const heading = element("small", {}, element("span", {}, line.heading), ...(line.buttons ?? []).map(button));
    return element("li", { className: line.kind, ariaBusy: line.isGrowing ? "true" : null }, heading, element("p"));
  }

  /** Someone who has scrolled up to read is left there. */
  #scroll() {
    if (this.#followsEnd) this.#list.scrollTop = this.#list.scrollHeight;
  }
}

function answerLine({ key, text, status }, writable) {
  const isGrowing = status === "open";
  return { kind: "backend", heading: `${CANNED} · ${isGrowing ? "writing…" : status}`, text, key, isGrowing, buttons: isGrowing && writable ? ["Cancel"] : [] };
}

function unsentLine(line) {
  if (!line.problem) return { ...line, kind: "own pending", heading: "sending…" };
  return { ...line, kind: "own failed", heading: line.problem, buttons: [line.isRefused ? "Edit" : "Retry", "Discard"] };
}
