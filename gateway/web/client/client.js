// Bitmap Gateway's client for browsers and Node. client.d.ts is generated from this file by scripts/client-types.

/** @typedef {string | number} Id */
/** @typedef {"connecting" | "open" | "closed"} State */
/** @typedef {{op: "message", team?: string, id?: string, cursor?: string, data: any}} Message */
/** @typedef {{op: "user_message", from: string, team?: string, id?: string, cursor?: string, data: any}} UserMessage */

/**
 * @typedef {object} Events
 * @property {{op: "welcome", tenant: string, user: string, teams: string[], cursor: string}} welcome
 * @property {Message} message From a backend.
 * @property {UserMessage} user_message From a user's `send`.
 * @property {{op: "access", granted: string[], revoked: string[]}} access
 * @property {{op: "presence", team: string, online: string[], offline: string[]}} presence
 * @property {{op: "typing", team: string, from: string}} typing
 * @property {{op: "gap", reason: "expired" | "reset" | "link", cursor: string}} gap
 * @property {{op: "error", code: string, message: string, team?: string}} error A refusal that no call waits for.
 * @property {{state: State, error?: GatewayError}} state
 */

/**
 * @typedef {object} Options
 * @property {string | (() => string | null | Promise<string | null>)} token
 *   A function is called whenever a new token is needed. Its null means that the user has signed out.
 * @property {string} [cursor] Start with the durable messages published since this cursor.
 * @property {number} [timeout] Milliseconds of silence that end a link, and that a call may take. 30,000 by default.
 * @property {number} [minDelay] The first reconnect comes at a random time within this. 1,000 by default.
 * @property {number} [maxDelay] That span doubles with each failure, up to this. 30,000 by default.
 * @property {new (url: string) => any} [WebSocket] For a runtime without a global one.
 */

/** @typedef {{op: string, [field: string]: any}} Fields */
/** @typedef {{fields: Fields, size: number, settle: (answer: Fields | null) => void}} Request */

const BAD_TOKEN = 4401;
const KICKED = 4403;
const TOO_LARGE = 1009;
const TICKS_PER_TIMEOUT = 4;
// A link that ends sooner counts as a failed attempt, so that a client which is thrown out at once backs off.
const STEADY_MS = 10_000;
// Between renewals of watches, so that they leave a third of the default max_frames to other requests.
const WATCH_INTERVAL_MS = 15;

export class GatewayError extends Error {
  /**
   * @param {string} code bad_request, forbidden, rate_limited, unavailable or closed.
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.name = "GatewayError";
    this.code = code;
    /** @type {string | undefined} Of a failed send. Sending again with it cannot publish twice. */
    this.id = undefined;
  }
}

/** Connects at once, and reconnects and resumes by itself until it is closed. */
export class Client {
  /** @type {State} */
  state = "connecting";
  /** @type {string | undefined} */
  user;
  /** @type {ReadonlySet<string>} The teams that the user can read. */
  teams = new Set();
  /** @type {string | undefined} The last one seen. */
  cursor;

  #url;
  #options;
  /** @type {string | undefined} */
  #token;
  #renewAt = Infinity;
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {GatewayError | undefined} */
  #failure;
  #lastRef = 0;
  #nextWatchAt = -Infinity;
  /** @type {Map<number, Request>} */
  #requests = new Map();
  /** @type {Promise<unknown>} */
  #lastSend = Promise.resolve();
  /** @type {Map<string, {users?: Id[], online: Set<string>}>} */
  #watches = new Map();
  /** @type {Map<string, Set<Function>>} */
  #listeners = new Map();
  /** @type {Set<() => void>} Each is called when the state changes. */
  #sleepers = new Set();

  /**
   * @param {string | URL} url Such as "wss://example.com/ws", or in a browser a path such as "/ws".
   * @param {Options} options
   */
  constructor(url, options) {
    const address = new URL(url, globalThis.location?.href);
    this.#url = address.href.replace(/^http/, "ws");
    if (!/^wss?:/.test(this.#url)) throw new TypeError("The URL must start with ws:// or wss://.");
    const { token, cursor, timeout = 30_000, minDelay = 1000, maxDelay = 30_000 } = options;
    const { WebSocket = globalThis.WebSocket } = options;
    if (!token) throw new TypeError("The token option must be a token, or a function that returns one.");
    if (!WebSocket) throw new TypeError("There is no global WebSocket. Pass one as the WebSocket option.");
    this.#options = { token, timeout, minDelay, maxDelay, WebSocket };
    this.#token = typeof token === "string" ? token : undefined;
    this.cursor = cursor;
    this.#stayConnected();
  }

  /**
   * @template {keyof Events} Kind
   * @param {Kind} kind
   * @param {(event: Events[Kind], text: string) => void} listener `text` is the frame exactly as it came.
   * @returns {() => void} Removes the listener.
   */
  on(kind, listener) {
    const listeners = this.#listeners.get(kind) ?? new Set();
    this.#listeners.set(kind, listeners.add(listener));
    return () => void listeners.delete(listener);
  }

  /** Resolves once the state is "open", and rejects once it is "closed". */
  async ready() {
    while (this.state === "connecting") await this.#sleep();
    if (this.#failure) throw this.#failure;
  }

  /**
   * Publishes as the user, once however often the link breaks.
   * @param {unknown} data
   * @param {{teams: Id[], id?: Id, durable?: boolean}} options
   * @returns {Promise<string>} The message's id.
   */
  async send(data, { teams, id = randomId(), durable = true }) {
    // A copy, so that a retry sends what the caller meant.
    const fields = JSON.parse(JSON.stringify({ op: "send", teams, id, durable, data }));
    const deadline = Date.now() + this.#options.timeout;
    // One at a time, or a retry could change their order.
    const sent = this.#lastSend.then(() => this.#insist(fields, deadline));
    this.#lastSend = sent.catch(() => {});
    try {
      await sent;
      return String(id);
    } catch (error) {
      const { code, message } = /** @type {GatewayError} */ (error);
      throw Object.assign(new GatewayError(code, message), { id: String(id) });
    }
  }

  /**
   * Dropped while there is no link, since it would be out of date afterwards.
   * @param {Id} team
   */
  typing(team) {
    if (this.state === "open") this.#socket?.send(JSON.stringify({ op: "typing", team }));
  }

  /**
   * "presence" events follow, across reconnects, until `unwatch` or the loss of access.
   * @param {Id} team
   * @param {Id[]} [users] Watch only these.
   * @returns {Promise<string[]>} Who is online.
   */
  async watch(team, users) {
    return (await this.#insist({ op: "watch", team, users })).online;
  }

  /** @param {Id} team */
  async unwatch(team) {
    this.#watches.delete(String(team));
    await this.#insist({ op: "unwatch", team });
  }

  /**
   * Who is online in a watched team.
   * @param {Id} team
   */
  online(team) {
    return [...(this.#watches.get(String(team))?.online ?? [])];
  }

  close() {
    this.#end(new GatewayError("closed", "The client is closed."));
  }

  /** @param {GatewayError} error */
  #end(error) {
    if (this.#failure) return;
    this.#failure = error;
    this.#enter("closed", error);
  }

  /**
   * @param {State} state
   * @param {GatewayError} [error]
   */
  #enter(state, error) {
    if (this.state === "closed") return;
    this.state = state;
    for (const wake of [...this.#sleepers]) wake();
    this.#emit("state", { state, error }, "");
  }

  /**
   * @param {string} kind
   * @param {object} event
   * @param {string} text
   */
  #emit(kind, event, text) {
    for (const listener of [...(this.#listeners.get(kind) ?? [])]) {
      try {
        listener(event, text);
      } catch (error) {
        // Reported as uncaught, but the other listeners and the client carry on.
        queueMicrotask(() => {
          throw error;
        });
      }
    }
  }

  /**
   * Ends early when the state changes, or when `signal` does.
   * @param {number} [milliseconds]
   * @param {Promise<unknown>} [signal]
   * @returns {Promise<void>}
   */
  #sleep(milliseconds, signal) {
    return new Promise((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        this.#sleepers.delete(wake);
        resolve();
      };
      const timer = milliseconds === undefined ? undefined : setTimeout(wake, milliseconds);
      this.#sleepers.add(wake);
      signal?.then(wake, wake);
      if (this.#failure) wake();
    });
  }

  /** @param {number} attempts */
  async #backOff(attempts) {
    const { minDelay, maxDelay } = this.#options;
    const waiting = new AbortController();
    const networkIsBack = new Promise((resolve) => {
      globalThis.addEventListener?.("online", resolve, { signal: waiting.signal });
    });
    await this.#sleep(Math.random() * Math.min(maxDelay, minDelay * 2 ** attempts), networkIsBack);
    waiting.abort();
  }

  async #stayConnected() {
    await null; // so that the caller can add listeners first
    for (let attempts = 0; !this.#failure; attempts++) {
      try {
        // A token that is still fresh is used again, so that a reconnect storm spares the backend.
        if (!this.#token || Date.now() >= this.#renewAt) await this.#fetchToken();
        if (this.#failure) return;
        const { code, reason, lasted } = await this.#holdLink();
        if (lasted > STEADY_MS) attempts = 0;
        const refused = code === BAD_TOKEN || code === KICKED;
        const error = new GatewayError(refused ? "forbidden" : "unavailable", `Closed with ${code}. ${reason}`.trim());
        if (code === KICKED || (refused && typeof this.#options.token === "string")) return this.#end(error);
        if (refused) this.#token = undefined;
        this.#enter("connecting", error);
      } catch (error) {
        this.#enter("connecting", new GatewayError("unavailable", String(error)));
      }
      await this.#backOff(attempts);
    }
  }

  /** @returns {Promise<{code: number, reason: string, lasted: number}>} How it ended. */
  #holdLink() {
    return new Promise((resolve) => {
      const socket = (this.#socket = new this.#options.WebSocket(this.#url));
      let welcomedAt = Infinity;
      let silentTicks = 0;

      // Ticks are counted, and not time: a hidden tab's timers fire late, but a ping still gets two ticks to return.
      const ticker = setInterval(() => {
        silentTicks++;
        if (silentTicks > TICKS_PER_TIMEOUT) end(1006, "The gateway was silent.");
        else if (silentTicks === TICKS_PER_TIMEOUT - 1 && this.state === "open") socket.send('{"op":"ping"}');
      }, this.#options.timeout / (TICKS_PER_TIMEOUT + 1));

      const endIfClosed = () => this.#failure && end(1000, "");
      /** @type {(code: number, reason: string) => void} */
      const end = (code, reason) => {
        clearInterval(ticker);
        this.#sleepers.delete(endIfClosed);
        this.#socket = socket.onopen = socket.onmessage = socket.onclose = undefined;
        // Node's `ws` would wait 30 s for a dead peer to answer a close.
        code === 1006 && socket.terminate ? socket.terminate() : socket.close();
        if (code === TOO_LARGE) this.#refuseLargest();
        resolve({ code, reason, lasted: Date.now() - welcomedAt });
      };
      this.#sleepers.add(endIfClosed);

      socket.onopen = () => socket.send(JSON.stringify({ op: "auth", token: this.#token, cursor: this.cursor }));
      socket.onerror = () => {}; // a close follows
      socket.onclose = (/** @type {CloseEvent} */ event) => end(event.code, event.reason);
      socket.onmessage = (/** @type {MessageEvent<string>} */ { data }) => {
        silentTicks = 0;
        const frame = JSON.parse(data);
        if (frame.op === "welcome") welcomedAt = Date.now();
        this.#take(frame, data);
      };
    });
  }

  /**
   * Without `text`, it tells of a change during a break as the gateway would have.
   * @param {Fields} frame
   */
  #take(frame, text = JSON.stringify(frame)) {
    this.cursor = frame.cursor ?? this.cursor;
    if ("ref" in frame) return this.#answered(frame);
    if (frame.op === "welcome") return this.#welcomed(frame, text);
    if (frame.op === "access") {
      this.teams = new Set(without([...this.teams, ...frame.granted], frame.revoked));
      for (const team of frame.revoked) this.#watches.delete(team);
    } else if (frame.op === "presence") {
      const watch = this.#watches.get(frame.team);
      if (!watch) return;
      for (const user of frame.online) watch.online.add(user);
      for (const user of frame.offline) watch.online.delete(user);
    }
    this.#emit(frame.op, frame, text);
  }

  /**
   * @param {Fields} frame
   * @param {string} text
   */
  #welcomed(frame, text) {
    const [granted, revoked] = [without(frame.teams, this.teams), without(this.teams, frame.teams)];
    const changed = this.user !== undefined && granted.length + revoked.length > 0;
    this.user = frame.user;
    this.teams = new Set(frame.teams);
    this.#enter("open");
    this.#emit("welcome", frame, text);
    if (changed) this.#take({ op: "access", granted, revoked });
    if (!this.#socket) return; // a listener has closed the client
    this.#nextWatchAt = -Infinity;
    for (const team of this.#watches.keys()) this.#watchAgain(team);
    this.#keepTokenFresh();
  }

  /**
   * Watches change here and not in the caller, who may wake only after later frames have been taken.
   * @param {Fields} answer
   */
  #answered(answer) {
    const request = this.#requests.get(answer.ref);
    request?.settle(answer);
    if (!request || answer.op !== "ok") return;
    const { op, users } = request.fields;
    const team = String(request.fields.team);
    const before = this.#watches.get(team)?.online;
    if (op === "unwatch") this.#watches.delete(team);
    if (op !== "watch") return;
    this.#watches.set(team, { users, online: new Set(answer.online) });
    if (!before) return;
    const [online, offline] = [without(answer.online, before), without(before, answer.online)];
    if (online.length + offline.length > 0) this.#take({ op: "presence", team, online, offline });
  }

  /** Sending it again would close every new link too. */
  #refuseLargest() {
    const [largest] = [...this.#requests.values()].sort((one, other) => other.size - one.size);
    largest?.settle({ op: "error", code: "bad_request", message: "The frame is past the gateway's max_frame_bytes." });
  }

  /**
   * Repeats the request until the gateway accepts or refuses it, or the time is up.
   * @param {Fields} fields
   */
  async #insist(fields, deadline = Date.now() + this.#options.timeout) {
    let cause = "There was no link to the gateway, or no answer.";
    for (let attempts = 0; !this.#failure && Date.now() < deadline; ) {
      const answer = await this.#ask(fields, deadline - Date.now());
      if (!answer) continue;
      if (answer.op === "ok") return answer;
      if (answer.code !== "unavailable") throw new GatewayError(answer.code, answer.message);
      cause = answer.message;
      await this.#backOff(attempts++);
    }
    throw this.#failure ?? new GatewayError("unavailable", `The ${fields.op} was not confirmed in time. ${cause}`);
  }

  /**
   * @param {Fields} fields
   * @param {number} milliseconds
   * @returns {Promise<Fields | null>} Null if the state changed or the time ran out first.
   */
  async #ask(fields, milliseconds) {
    const ref = ++this.#lastRef;
    const text = JSON.stringify({ ...fields, ref });
    /** @type {Promise<Fields | null>} */
    const answer = new Promise((settle) => {
      if (this.state !== "open") return;
      this.#requests.set(ref, { fields, size: text.length, settle });
      this.#socket?.send(text);
    });
    await this.#sleep(milliseconds, answer);
    this.#requests.delete(ref);
    return Promise.race([answer, null]);
  }

  /** @param {string} team */
  async #watchAgain(team) {
    const socket = this.#socket;
    for (let attempts = 0; socket === this.#socket; attempts++) {
      this.#nextWatchAt = Math.max(this.#nextWatchAt + WATCH_INTERVAL_MS, performance.now());
      const delay = this.#nextWatchAt - performance.now();
      if (delay > 0) await this.#sleep(delay);
      const watch = this.#watches.get(team);
      if (!watch || socket !== this.#socket) return;
      const answer = await this.#ask({ op: "watch", team, users: watch.users }, this.#options.timeout);
      if (answer?.op === "ok") return;
      if (answer && answer.code !== "unavailable") {
        this.#watches.delete(team);
        return this.#take({ op: "error", team, code: answer.code, message: answer.message });
      }
      await this.#backOff(attempts);
    }
  }

  async #fetchToken() {
    const fetching = Promise.resolve().then(/** @type {() => string | null} */ (this.#options.token));
    await this.#sleep(this.#options.timeout, fetching);
    const token = await Promise.race([fetching, undefined]);
    if (token === null) return this.#end(new GatewayError("forbidden", "The token function returned null."));
    if (typeof token !== "string") throw new TypeError("The token function gave no text in time.");
    this.#token = token;
    this.#renewAt = Date.now() + Math.max(1000, millisecondsLeft(token) * (0.5 + Math.random() / 4));
  }

  async #keepTokenFresh() {
    const socket = this.#socket;
    for (let attempts = 0; socket === this.#socket && typeof this.#options.token !== "string"; ) {
      await this.#sleep(Math.max(0, this.#renewAt - Date.now()));
      if (socket !== this.#socket) return;
      try {
        await this.#fetchToken();
        await this.#insist({ op: "auth", token: this.#token });
        attempts = 0;
      } catch (error) {
        if (socket !== this.#socket) return;
        // The old token may last until a later attempt. If not, the link ends with 4401.
        this.#take({ op: "error", code: "unavailable", message: `The token was not renewed. ${error}` });
        this.#renewAt = 0;
        await this.#backOff(++attempts);
      }
    }
  }
}

/** @type {(items: Iterable<string>, others: Iterable<string>) => string[]} */
function without(items, others) {
  const excluded = new Set(others);
  return [...items].filter((item) => !excluded.has(item));
}

/** `crypto.randomUUID` is missing from pages on plain HTTP. */
function randomId() {
  return [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16).padStart(8, "0")).join("");
}

/**
 * By this device's clock where that is plausible, and else the token's whole lifetime.
 * @param {string} token
 */
function millisecondsLeft(token) {
  try {
    const { iat, exp } = JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
    const [left, lifetime] = [exp * 1000 - Date.now(), (exp - iat) * 1000];
    return (left > 0 && left < lifetime ? left : lifetime) || 0;
  } catch {
    return 0; // the gateway will say what is wrong with it
  }
}
