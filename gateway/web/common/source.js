// Data that a page polls, and whether it is still current.

const LATE_MS = 3000;
const CHECK_MS = 250;

function age(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  return seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
}

export class Source {
  /** The last answer, if there has been one. */
  data;
  #load;
  #interval;
  #onChange;
  #loadedAt;
  #error;
  /** The reading under way. An answer counts only if it belongs to this one. */
  #reading;
  #dueAt = 0;
  #isOutdated = false;

  /** `onChange(isNew)` is called with each new answer, and whenever `status` may have changed. */
  constructor(interval, onChange) {
    [this.#interval, this.#onChange] = [interval, onChange];
    setInterval(() => this.#check(), CHECK_MS);
  }

  /** Drops the data and any answer that is on its way, and reads with `load` from now on. Without `load`, it is idle. */
  follow(load) {
    this.#load = load;
    this.data = this.#error = this.#reading = undefined;
    this.#onChange(true);
    this.refresh();
  }

  /** Reads now. An earlier reading is dropped, since it may be from before a change. */
  async refresh() {
    if (!this.#load) return;
    this.#isOutdated = false;
    const reading = (this.#reading = { startedAt: this.#reading?.startedAt ?? Date.now() });
    const outcome = await this.#load().then((data) => ({ data }), (error) => ({ error }));
    if (reading !== this.#reading) return;
    [this.#reading, this.#error, this.#dueAt] = [undefined, outcome.error, Date.now() + this.#interval];
    if (outcome.error) this.#dueAt = Date.now() + Math.min(this.#interval, LATE_MS);
    else [this.data, this.#loadedAt] = [outcome.data, Date.now()];
    this.#onChange(!outcome.error);
  }

  /** Reads again as soon as no reading is under way. Unlike `refresh`, it may be called often. */
  outdate() {
    this.#isOutdated = true;
  }

  /** `state` is idle, loading, live or failed, and `text` says what a reader should know about it. */
  get status() {
    if (!this.#load) return { state: "idle", text: "" };
    const isLate = this.#reading && Date.now() - this.#reading.startedAt > LATE_MS;
    const problem = this.#error?.message ?? (isLate && "No answer has come.");
    const old = this.data === undefined ? "" : ` The last answer is ${age(Date.now() - this.#loadedAt)} old.`;
    if (problem) return { state: "failed", text: problem + old };
    // A hidden tab reads nothing, so its data may be old when it is shown again.
    if (this.data === undefined || Date.now() > this.#dueAt + 2 * LATE_MS) return { state: "loading", text: `Loading…${old}` };
    return { state: "live", text: "" };
  }

  #check() {
    if (!this.#load) return;
    if (!this.#reading && !document.hidden && (this.#isOutdated || Date.now() >= this.#dueAt)) this.refresh();
    this.#onChange(false);
  }
}
