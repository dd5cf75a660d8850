// One view of a team, which joins the app's history to the live messages and mends itself after any break.
import { Messages } from "./contents.js";
import { callSafely, GatewayError, ignore, isSame } from "./values.js";

/** @import { Loaded, OpenOptions, Room, View } from "./client.js" */
/** @import { Fields, Link } from "./links.js" */
/** @import { Rooms } from "./rooms.js" */

const TYPING_SHOWN_MS = 3000;
const EPOCH_LENGTH = 8;
/** @type {readonly never[]} */
const NONE = Object.freeze([]);

/** @type {View} */
export const FIRST_VIEW = Object.freeze({
  status: "loading",
  error: undefined,
  messages: NONE,
  items: NONE,
  typing: NONE,
  here: NONE,
  writable: false,
});

/**
 * It has a place of its own in the log. Live frames move that place only on a link where a `replay` has reached
 * the present, so neither the client's cursor nor anyone's subscription decides what it gets.
 */
export class TeamRoom {
  #rooms;
  #team;
  #options;
  #view = FIRST_VIEW;
  /** @type {Set<(view: View) => void>} */
  #listeners = new Set();
  #messages;
  /** @type {Map<string, ReturnType<typeof setTimeout>>} */
  #typists = new Map();
  /** It has had every durable message up to this cursor. */
  #position = "";
  /** @type {Link | undefined} The link whose live frames follow on from that position. */
  #link;
  /** @type {Fields[] | undefined} The live frames that wait for `load`. */
  #waiting;
  #isLoaded = false;
  /** Aborted when the messages have to be loaded anew. */
  #attempt = new AbortController();
  /** @type {unknown} Why the last attempt failed. */
  #error;
  /** @type {Promise<void> | undefined} */
  #subscribing;
  #isSubscribed = false;
  #isClosed = false;
  #wake = ignore;
  /** Its share in the observation and the entry of its team. */
  #call = {};

  /**
   * @param {Rooms} rooms
   * @param {string} team
   * @param {OpenOptions & {limit: number}} options
   */
  constructor(rooms, team, options) {
    this.#rooms = rooms;
    this.#team = team;
    this.#options = options;
    this.#messages = new Messages(options.limit);
    this.refresh();
    this.#keepCurrent();
  }

  /**
   * What the app gets. It is made of closures, which work behind any Proxy and as plain callbacks.
   * @returns {Room}
   */
  handle() {
    const view = () => this.#view;
    return {
      get view() {
        return view();
      },
      subscribe: (listener) => {
        const added = (/** @type {View} */ changed) => listener(changed);
        added(this.#view);
        this.#listeners.add(added);
        return () => void this.#listeners.delete(added);
      },
      close: () => this.#close(),
    };
  }

  /** @param {Fields} frame One of this team's frames, a retraction or a gap. */
  receive(frame) {
    const { op, from } = frame;
    if (op === "items") return this.#show({ items: this.#items() });
    if (op === "here") return this.#show({ here: this.#here() });
    if (op === "typing") return this.#setTyping(from, true);
    if (op === "gap") return this.#receiveGap(frame);
    if (op === "retracted") this.#messages.apply(frame);
    // Another subscription's catch-up has a position too, but is not live.
    if (this.#link && (frame.repeat || !frame.position)) {
      if (frame.team === this.#team) this.#position = frame.position ?? frame.cursor ?? this.#position;
      if (this.#waiting) this.#waiting.push(frame);
      else this.#messages.apply(frame);
    }
    if (op === "user_message" && this.#typists.has(from)) this.#setTyping(from, false);
    else this.#show();
  }

  /** Call it when the link or the client's teams may have changed. */
  refresh() {
    const { client, connection } = this.#rooms;
    if (this.#link !== connection.link) this.#stopFollowing();
    const isForbidden = this.#isForbidden();
    if (isForbidden) {
      [this.#messages, this.#error] = [new Messages(this.#options.limit), undefined];
      this.#loadAgain();
    }
    if (isForbidden || !connection.link) this.#forgetTypists();
    if (connection.failure) this.#attempt.abort();
    const writable = client.writable.has(this.#team) && !connection.failure;
    // In a listen-only team, only those who may write can enter.
    if (writable && !this.#view.writable && this.#link) this.#enter();
    this.#show({ writable, items: isForbidden ? NONE : this.#items(), here: this.#here(), typing: this.#typing() });
    this.#wake();
  }

  #close() {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#listeners.clear();
    this.#attempt.abort();
    this.#forgetTypists();
    this.#wake();
    const { subscriptions, observations, entries } = this.#rooms;
    for (const requests of [observations, entries]) requests.release(this.#team, this.#call).catch(ignore);
    if (this.#subscribing) subscriptions.remove([`=${this.#team}`]).catch(ignore);
    this.#rooms.remove(this.#team, this);
  }

  #isForbidden() {
    const { client, connection } = this.#rooms;
    return connection.failure?.code === "forbidden" || (this.#isSubscribed && !client.teams.has(this.#team));
  }

  #isLive() {
    return this.#isLoaded && this.#link !== undefined && this.#rooms.observations.isCurrent(this.#team, this.#call);
  }

  /** @param {Fields} frame */
  #receiveGap({ reason, teams }) {
    // A gap from before its `replay` was answered, or in another subscription's catch-up, is not this room's.
    if (!this.#link || teams) return;
    if (reason === "link" && !this.#options.load) this.#stopFollowing();
    else this.#loadAgain();
    this.refresh();
  }

  #stopFollowing() {
    const { cursor = "" } = this.#rooms.client;
    if (this.#link && cursor > this.#position) this.#position = cursor;
    this.#link = undefined;
  }

  #loadAgain() {
    this.#attempt.abort();
    this.#attempt = new AbortController();
    this.#isLoaded = false;
    this.#link = this.#waiting = undefined;
  }

  async #keepCurrent() {
    const { connection } = this.#rooms;
    for (let failures = 0; !this.#isClosed && !connection.failure; ) {
      if (!connection.link || this.#isForbidden() || this.#isLive()) {
        await new Promise((resolve) => (this.#wake = () => resolve(null)));
        continue;
      }
      const { signal } = this.#attempt;
      try {
        await this.#catchUp(signal);
        if (this.#isLive()) [failures, this.#error] = [0, undefined];
        this.refresh();
      } catch (error) {
        if (signal.aborted) continue;
        this.#loadAgain();
        // Over SSE, the gateway's refusal can overtake the `access` frame that explains it.
        if (failures > 0 || !(error instanceof GatewayError && error.code === "forbidden")) this.#error = error ?? new Error("`load` failed.");
        this.refresh();
        await unlessAborted(connection.backOff(failures++), this.#attempt.signal);
      }
    }
  }

  /** @param {AbortSignal} signal */
  async #catchUp(signal) {
    await this.#rooms.takeTurn();
    if (signal.aborted) return;
    await this.#subscribe();
    if (signal.aborted || this.#isForbidden()) return;
    this.#enter();
    const observing = this.#rooms.observations.hold(this.#team, this.#call);
    await Promise.all([observing, this.#isLoaded ? this.#resume(signal) : this.#load(signal)]);
  }

  async #subscribe() {
    const [{ subscriptions }, name] = [this.#rooms, `=${this.#team}`];
    try {
      await (this.#subscribing ??= subscriptions.add([name]));
    } catch (error) {
      this.#subscribing = undefined;
      throw error;
    }
    await subscriptions.restored(name);
    this.#isSubscribed = true;
  }

  #enter() {
    if (this.#options.here) this.#rooms.entries.hold(this.#team, this.#call).then(() => this.#show({ here: this.#here() }), ignore);
  }

  /** @param {AbortSignal} signal */
  async #resume(signal) {
    if (this.#link) return;
    await this.#replay(this.#position, signal, (frames, isComplete) => {
      if (!isComplete) return this.#loadAgain();
      for (const frame of frames) this.#messages.apply(frame);
    });
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    /** @type {Fields[]} */
    const waiting = [];
    let listenedAt = "";
    await this.#replay(undefined, signal, () => ([this.#waiting, listenedAt] = [waiting, this.#position]));
    const loaded = !signal.aborted && (await this.#callLoad(signal));
    if (!loaded || signal.aborted) return;
    const [messages, cursor] = [new Messages(this.#options.limit, loaded.messages), loaded.cursor ?? listenedAt];
    const merge = (/** @type {Fields[]} */ frames, isComplete = true) => {
      for (const frame of frames) messages.apply(frame);
      [this.#messages, this.#waiting, this.#isLoaded] = [messages, undefined, isComplete];
    };
    if (cursor >= listenedAt && cursor.startsWith(listenedAt.slice(0, EPOCH_LENGTH))) return merge(waiting);
    // The replay repeats the durable messages that wait. A retraction may also concern a live-only one.
    const isKept = (/** @type {Fields} */ frame) => frame.op === "retracted" || !(frame.cursor ?? frame.position);
    await this.#replay(cursor, signal, (frames, isComplete) => merge([...frames, ...waiting.filter(isKept)], isComplete));
    if (this.#isLoaded || signal.aborted) return;
    throw new GatewayError("unavailable", "Messages since the cursor that `load` gave cannot be replayed. It needs a newer one.");
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<Loaded | undefined>}
   */
  async #callLoad(signal) {
    const { load } = this.#options;
    if (!load) return { messages: [] };
    const loading = Promise.resolve(load({ team: this.#team, signal }));
    const loaded = await this.#rooms.connection.within(unlessAborted(loading, signal), "`load` did not return in time.");
    if (signal.aborted || (Array.isArray(loaded?.messages) && typeof (loaded.cursor ?? "") === "string")) return loaded;
    throw new TypeError("`load` must give { messages: [{ id, from, data }], cursor }, where the cursor is optional text.");
  }

  /**
   * @param {string | undefined} cursor
   * @param {AbortSignal} signal
   * @param {(frames: Fields[], isComplete: boolean) => void} accept Called before any later frame is handled.
   */
  async #replay(cursor, signal, accept) {
    const { connection } = this.#rooms;
    await connection.request(
      () => (signal.aborted ? null : { op: "replay", team: this.#team, cursor }),
      (answer) => {
        if (signal.aborted) return;
        [this.#link, this.#position] = [connection.link, answer.cursor];
        accept(answer.replayed, answer.complete);
      },
    );
  }

  /**
   * @param {string} user
   * @param {boolean} isTyping
   */
  #setTyping(user, isTyping) {
    clearTimeout(this.#typists.get(user));
    if (isTyping) this.#typists.set(user, setTimeout(() => this.#setTyping(user, false), TYPING_SHOWN_MS));
    else this.#typists.delete(user);
    this.#show({ typing: this.#typing() });
  }

  #forgetTypists() {
    for (const timer of this.#typists.values()) clearTimeout(timer);
    this.#typists.clear();
  }

  #typing() {
    const users = [...this.#typists.keys()];
    return isSame(users, this.#view.typing) ? this.#view.typing : Object.freeze(users);
  }

  #items() {
    return unlessSame(this.#view.items, this.#rooms.client.items(this.#team));
  }

  #here() {
    const isKnown = this.#options.here && this.#rooms.connection.link && !this.#isForbidden();
    return unlessSame(this.#view.here, isKnown ? this.#rooms.client.here(this.#team) : []);
  }

  /** @returns {View["status"]} */
  #status() {
    if (this.#isForbidden()) return "forbidden";
    if (this.#rooms.isDown) return "offline";
    if (this.#isLive()) return "live";
    if (this.#error) return "failed";
    return this.#isLoaded && this.#view.status === "offline" ? "offline" : "loading";
  }

  /** @param {Partial<View>} [changes] */
  #show(changes) {
    const status = this.#status();
    const error = status === "failed" ? this.#error : this.#rooms.connection.failure;
    const view = { ...this.#view, ...changes, status, error, messages: this.#messages.list() };
    if (view.messages.length === 0) view.messages = NONE;
    if (this.#isClosed || Object.entries(view).every(([name, value]) => value === this.#view[/** @type {keyof View} */ (name)])) return;
    this.#view = Object.freeze(view);
    // A listener may close the room, or cause a newer view.
    for (const listener of [...this.#listeners]) if (this.#listeners.has(listener)) callSafely(listener, this.#view);
  }
}

/**
 * A part of a view stays the same object while it is unchanged, so that a framework can skip it.
 * @type {<Member>(before: readonly Member[], now: Member[]) => readonly Member[]}
 */
function unlessSame(before, now) {
  return before.length === now.length && now.every((member, place) => member === before[place]) ? before : Object.freeze(now);
}

/** @type {<Result>(work: Promise<Result>, signal: AbortSignal) => Promise<Result | undefined>} */
function unlessAborted(work, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => resolve(undefined);
    signal.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
    if (signal.aborted) abort();
  });
}
