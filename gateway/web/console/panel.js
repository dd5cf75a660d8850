// A part of the console that answers one question. It is loading, live, empty or failed, and says which.
import { byId } from "../common/page.js";
import { Source } from "../common/source.js";
import { showSentence } from "./draw.js";

export class Panel {
  static #all = [];
  /** Why calls fail, if the node knows. */
  static cause = "";

  static outdateAll() {
    for (const panel of Panel.#all) panel.#source.outdate();
  }

  #root;
  #view;
  #source;
  /** Null until the first update, which must draw a panel even if it has no question. */
  #question = null;

  /**
   * `view.question()` gives the values that the panel is about, or nothing while it has none.
   * `view.load(...values)` reads its data, every `view.every` milliseconds, and `view.show(data, ...values)` draws it.
   * `view.empty(data, ...values)` may give a sentence to show in its place.
   * `view.watch(state, data)` is called whenever either may have changed.
   */
  constructor(id, view) {
    this.#root = byId(id);
    this.#view = { every: 2000, ...view };
    this.#source = new Source(this.#view.every, (isNew) => this.#show(isNew));
    Panel.#all.push(this);
  }

  /** Starts afresh if the question has changed, so that nothing of another tenant, team or user stays or arrives. */
  update(isUnlocked) {
    const question = (isUnlocked && this.#view.question()) || undefined;
    if (JSON.stringify(question) === JSON.stringify(this.#question)) return;
    this.#question = question;
    for (const part of this.#root.querySelectorAll("[data-filled]")) part.replaceChildren();
    this.#source.follow(question && (() => this.#view.load(...question)));
  }

  refresh() {
    this.#source.refresh();
  }

  /** Draws the same data again. */
  redraw() {
    this.#show(true);
  }

  #show(isNew) {
    const { data, status } = this.#source;
    const empty = data !== undefined && this.#view.empty?.(data, ...this.#question);
    if (isNew && data !== undefined && !empty) this.#view.show(data, ...this.#question);
    const isEmpty = empty && status.state === "live";
    this.#root.dataset.state = isEmpty ? "empty" : status.state;
    this.#root.querySelector(".content").hidden = data === undefined || Boolean(empty);
    const note = this.#root.querySelector(".note");
    const texts = { empty, idle: note.dataset.idle, failed: `${Panel.cause} ${status.text}`.trim() };
    showSentence(note, texts[this.#root.dataset.state] ?? status.text);
    this.#view.watch?.(status.state, data);
  }
}
