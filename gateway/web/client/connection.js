// Staying connected: transports, tokens, and repeating requests.
import { BAD_TOKEN, KICKED, NO_CLOSE_FRAME, NORMAL, SocketLink, StreamLink, SUSPENDED, SUSPENSION } from "./links.js";
import { badRequest, GatewayError, ignore, refuseUnknown, toId, utf8Length } from "./values.js";

/** @import { Options, State, Transport } from "./client.js" */
/** @import { Ending, Fields, Link, Opening } from "./links.js" */

const TICKS_PER_TIMEOUT = 5;
// A timer that is set for longer fires at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;
// A link that ends sooner counts as a failed attempt, so that a client which is thrown out at once backs off.
const STEADY_MS = 10_000;
const VISITOR_REQUESTS = ["subscribe", "unsubscribe", "replay", "observe", "unobserve"];

/**
 * @typedef {object} ConnectionListener
 * @property {(transport: Transport) => Opening} opening
 * @property {(frame: Fields, text?: string) => void} onFrame
 * @property {(state: State, error?: GatewayError) => void} onDown
 */

/** Keeps one link to the gateway open and its token fresh, and repeats requests over it until they are answered. */
export class GatewayConnection {
  /** @type {Link | undefined} Set from its welcome to its end. */
  link;
  /** @type {GatewayError | undefined} Why the client has ended. */
  failure;

  #url;
  #options;
  #listener;
  /** @type {string | undefined} */
  #token;
  #renewAt = Infinity;
  /** @type {string | undefined} The tenant and the user of the first welcome. */
  #identity;
  /** @type {string | undefined} Whom the first token claims to be for. */
  #claimedIdentity;
  #maxFrameBytes = Infinity;
  /** @type {Set<"page" | "app">} Who wants no link: a page that is frozen or in the back/forward cache, or the app. */
  #suspenders = new Set();
  #ended = new AbortController();
  /** @type {((ending: Ending) => void) | undefined} */
  #endLink;
  #lastRef = 0;
  /** @type {Map<number, (answer: Fields) => void>} */
  #requests = new Map();
  /** @type {Set<() => void>} Each is called when a link begins or ends. */
  #sleepers = new Set();

  /**
   * @param {string | URL} url
   * @param {Omit<Options, "cursor" | "subscribe" | "tab">} options
   * @param {ConnectionListener} listener
   */
  constructor(url, options, listener) {
    this.#url = (/^\w+:/.test(String(url)) ? String(url) : new URL(url, globalThis.location?.href).href).replace(/^http/, "ws");
    if (!/^wss?:\/\/./.test(this.#url)) throw new TypeError("The URL must start with ws:// or wss://.");
    const { token, tenant, timeout = 30_000, minDelay = 1000, maxDelay = 30_000, ...more } = options;
    const { WebSocket = globalThis.WebSocket, transports: wanted = ["websocket", "sse"], ...unknown } = more;
    refuseUnknown(unknown);
    if (tenant !== undefined && token !== undefined) throw new TypeError("Give a user's token or a visitor's tenant, but not both.");
    if (tenant === undefined && (!token || !["string", "function"].includes(typeof token))) {
      throw new TypeError("The token option must be a token, or a function that returns one. A visitor gives tenant instead.");
    }
    if (!(timeout > 0 && timeout <= LONGEST_TIMER_MS && minDelay >= 0 && maxDelay >= 0)) {
      throw new TypeError(`The timeout must be 1 to ${LONGEST_TIMER_MS} milliseconds, and the delays must not be negative.`);
    }
    const works = { websocket: WebSocket, sse: globalThis.TextDecoderStream };
    if (!wanted.every((name) => name in works)) throw new TypeError('The transports are "websocket" and "sse".');
    const transports = wanted.filter((name) => works[name]);
    if (transports.length === 0) throw new TypeError("There is no global WebSocket. Pass one as the WebSocket option.");
    this.timeout = timeout;
    this.isVisitor = tenant !== undefined;
    this.#options = { token, tenant: tenant === undefined ? tenant : toId(tenant, "tenant"), minDelay, maxDelay, WebSocket, transports };
    this.#token = typeof token === "string" ? token : undefined;
    this.#listener = listener;
    if (typeof globalThis.document?.addEventListener === "function") this.#followPage();
    this.#stayConnected();
  }

  /** @param {GatewayError} error */
  end(error) {
    if (this.failure) return;
    this.failure = error;
    this.#ended.abort();
    this.#endLink?.({ code: NORMAL, reason: "" });
    this.#wakeAll();
    this.#listener.onDown("closed", error);
  }

  /**
   * @param {"page" | "app"} suspender
   * @param {boolean} isSuspended
   */
  setSuspended(suspender, isSuspended) {
    if (isSuspended) {
      this.#suspenders.add(suspender);
      this.#endLink?.(SUSPENSION);
    } else if (this.#suspenders.delete(suspender)) this.#wakeAll();
  }

  /**
   * Tells the listeners of a failure that no call waits for.
   * @param {GatewayError} error
   * @param {string} [team]
   */
  report({ code, message }, team) {
    if (!this.failure) this.#listener.onFrame({ op: "error", team, code, message });
  }

  /**
   * Waits, but no longer than until a link begins or ends, the page returns, or `signal` settles.
   * @param {number} [milliseconds]
   * @param {Promise<unknown>} [signal]
   * @returns {Promise<void>}
   */
  sleep(milliseconds = Infinity, signal) {
    return new Promise((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        this.#sleepers.delete(wake);
        resolve();
      };
      const timer = milliseconds > LONGEST_TIMER_MS ? undefined : setTimeout(wake, milliseconds);
      this.#sleepers.add(wake);
      signal?.then(wake, wake);
      if (this.failure) wake();
    });
  }

  /**
   * Waits until a moment of `Date.now`, or until the client ends.
   * @param {number} moment
   */
  async sleepUntil(moment) {
    while (!this.failure && Date.now() < moment) await this.sleep(moment - Date.now());
  }

  /**
   * Waits for a request, but for no longer than the timeout. The request itself goes on.
   * @param {string} op
   * @param {Promise<void>} request
   */
  async inTime(op, request) {
    await this.within(request, `The ${op} was not confirmed in time. It takes effect once the gateway can be reached.`);
    if (this.failure) throw this.failure;
  }

  /**
   * @template Result
   * @param {Promise<Result>} work
   * @param {string} message Of the error after the timeout.
   * @returns {Promise<Result>}
   */
  async within(work, message) {
    let timer;
    const late = new Promise((_, reject) => {
      timer = setTimeout(() => reject(new GatewayError("unavailable", message)), this.timeout);
    });
    try {
      return await Promise.race([work, late]);
    } finally {
      clearTimeout(timer);
    }
  }

  /**
   * Repeats a request until the gateway accepts or refuses it, or the time is up.
   * @param {() => Fields | null} build Called for each attempt. Null means that there is nothing left to ask.
   * @param {(answer: Fields) => void} accept Called with the `ok`, before any later frame is handled.
   */
  async request(build, accept, deadline = Infinity) {
    let cause = "There was no link to the gateway, or no answer.";
    for (let attempts = 0; !this.failure && Date.now() < deadline; ) {
      if (!this.link) {
        await this.sleep(deadline - Date.now());
        continue;
      }
      const fields = build();
      if (!fields) return;
      // Over SSE the gateway would answer 401, which ends the link.
      if (this.isVisitor && !VISITOR_REQUESTS.includes(fields.op)) throw new GatewayError("forbidden", `A visitor cannot ${fields.op}.`);
      const answer = await this.#ask(this.link, fields, accept, deadline - Date.now());
      if (!answer) continue;
      if (answer.op === "ok") return;
      if (answer.reason === "other_user") this.end(otherUser());
      const isTemporary = answer.code === "unavailable" || (answer.code === "rate_limited" && fields.op !== "send");
      if (!isTemporary) throw new GatewayError(answer.code, answer.message, answer.retry_after);
      cause = answer.message;
      await this.backOff(attempts++, answer.retry_after, deadline);
    }
    throw this.failure ?? new GatewayError("unavailable", `The request was not confirmed in time. ${cause}`);
  }

  /**
   * @param {Link} link
   * @param {Fields} fields
   * @param {(answer: Fields) => void} accept
   * @param {number} milliseconds
   * @returns {Promise<Fields | null>} Null if the link ended or the time ran out first.
   */
  async #ask(link, fields, accept, milliseconds) {
    const request = { ref: ++this.#lastRef, ...fields };
    const size = utf8Length(JSON.stringify(request));
    if (size > this.#maxFrameBytes) {
      throw badRequest(`The ${fields.op} is ${size} bytes; the gateway's limit (max_frame_bytes) is ${this.#maxFrameBytes}.`);
    }
    /** @type {Promise<Fields>} */
    const answered = new Promise((resolve) => {
      this.#requests.set(request.ref, (answer) => {
        this.#requests.delete(request.ref);
        resolve(answer);
        if (answer.op === "ok") accept(answer);
      });
    });
    link.send(request);
    await this.sleep(milliseconds, answered);
    this.#requests.delete(request.ref);
    return Promise.race([answered, null]);
  }

  #wakeAll() {
    for (const wake of [...this.#sleepers]) wake();
  }

  /** A browser keeps a suspended page's connections open, so the user would seem online, and get no push notification. */
  #followPage() {
    const setSuspended = (/** @type {boolean} */ isSuspended) => this.setSuspended("page", isSuspended);
    const options = { signal: this.#ended.signal };
    globalThis.addEventListener("pagehide", () => setSuspended(true), options);
    globalThis.addEventListener("pageshow", () => setSuspended(false), options);
    document.addEventListener("freeze", () => setSuspended(true), options);
    document.addEventListener("resume", () => setSuspended(false), options);
    // A page that can be seen is running, even if the browser has left out its pageshow.
    document.addEventListener("visibilitychange", () => document.hidden || setSuspended(false), options);
  }

  /**
   * @param {number} attempts
   * @param {number} [retryAfter] The seconds that the gateway has asked for. The wait then does not grow with `attempts`.
   */
  async backOff(attempts, retryAfter = 0, deadline = Infinity) {
    const { minDelay, maxDelay } = this.#options;
    const spread = Math.min(maxDelay, minDelay * 2 ** (retryAfter ? 0 : attempts));
    const delay = Math.min(maxDelay, retryAfter * 1000) + Math.random() * spread;
    const waiting = new AbortController();
    const networkIsBack = new Promise((resolve) => {
      globalThis.addEventListener?.("online", resolve, { signal: waiting.signal });
    });
    await this.sleep(Math.min(delay, deadline - Date.now()), networkIsBack);
    waiting.abort();
  }

  async #stayConnected() {
    await null; // so that the caller can add listeners first
    let transports = this.#options.transports;
    for (let attempts = 0; !this.failure; attempts++) {
      while (this.#suspenders.size > 0 && !this.failure) await this.sleep();
      if (this.failure) return;
      let error, ending;
      try {
        // A token that is still fresh is used again, so that a reconnect storm spares the backend.
        if (!this.isVisitor && (!this.#token || Date.now() >= this.#renewAt)) await this.#fetchToken();
        ending = await this.#holdFirstThatOpens(transports);
        const { code, reason, lasted = 0, transport } = ending;
        if (lasted > STEADY_MS || code === SUSPENDED) attempts = 0;
        // The transport that worked is tried first, unless this client has left it for a better one.
        const first = (code !== NORMAL && transport) || this.#options.transports[0];
        transports = [first, ...this.#options.transports.filter((other) => other !== first)];
        // A visitor's tenant that was there before is back once a Redis that lost it has been synced.
        const refused = code === KICKED || (code === BAD_TOKEN && !(this.isVisitor && this.#identity));
        error = new GatewayError(refused ? "forbidden" : "unavailable", `Closed with ${code}. ${reason}`.trim());
        if (code === KICKED || (refused && typeof this.#options.token !== "function")) this.end(error);
        if (refused) this.#token = undefined;
      } catch (cause) {
        error = new GatewayError("unavailable", String(cause));
      }
      if (this.failure) return;
      this.#listener.onDown("connecting", error);
      if (ending?.code !== SUSPENDED) await this.backOff(attempts, ending?.retryAfter);
    }
  }

  /**
   * @param {Transport[]} transports
   * @returns {Promise<Ending & {transport?: Transport}>} `transport` is the one that reached the gateway.
   */
  async #holdFirstThatOpens([transport, ...others]) {
    if (this.failure) throw this.failure;
    if (this.#suspenders.size > 0) return { ...SUSPENSION, transport };
    // A proxy may swallow an upgrade without an answer, so the next transport does not wait out the whole timeout.
    const ending = await this.#holdLink(transport, others.length > 0 ? 2 : TICKS_PER_TIMEOUT);
    if (ending.lasted !== undefined || ending.code !== NO_CLOSE_FRAME) return { ...ending, transport };
    return others.length > 0 ? this.#holdFirstThatOpens(others) : ending;
  }

  /**
   * @param {Transport} transport
   * @param {number} ticksToOpen
   * @returns {Promise<Ending>}
   */
  #holdLink(transport, ticksToOpen) {
    return new Promise((resolve) => {
      /** @type {number | undefined} */
      let welcomedAt;
      /** @type {number | undefined} */
      let retryAfter;
      let silentTicks = 0;

      const end = (/** @type {Ending} */ ending) => {
        clearInterval(ticker);
        this.link = this.#endLink = undefined;
        link.close(ending.code === NO_CLOSE_FRAME);
        if (welcomedAt) this.#wakeAll();
        resolve({ ...ending, retryAfter, lasted: welcomedAt && Date.now() - welcomedAt });
      };
      const onText = (/** @type {string} */ text) => {
        silentTicks = 0;
        if (!text) return;
        const frame = JSON.parse(text);
        if (frame.reason === "revoked" && !("ref" in frame)) {
          retryAfter = frame.retry_after; // the link is about to close, and until then even a new token would be refused
          return;
        }
        if (frame.op === "welcome") {
          welcomedAt = Date.now();
          this.#welcomed(link, frame);
        }
        if (this.failure) return;
        this.#listener.onFrame(frame, text);
        this.#requests.get(frame.ref)?.(frame);
      };
      const opening = { token: this.#token, tenant: this.#options.tenant, ...this.#listener.opening(transport) };
      /** @type {Link} */
      const link =
        transport === "sse"
          ? new StreamLink(this.#url, opening, onText, end)
          : new SocketLink(new this.#options.WebSocket(this.#url), { op: "auth", ...opening }, onText, end);
      this.#endLink = end;

      // Ticks are counted, and not time: a hidden tab's timers fire late, but a ping still gets two ticks to return.
      const ticker = setInterval(() => {
        silentTicks++;
        if (silentTicks >= (welcomedAt ? TICKS_PER_TIMEOUT : ticksToOpen)) {
          end({ code: NO_CLOSE_FRAME, reason: "The gateway was silent." });
        } else if (silentTicks === TICKS_PER_TIMEOUT - 2) this.link?.send({ op: "ping" });
      }, this.timeout / TICKS_PER_TIMEOUT);
    });
  }

  /**
   * @param {Link} link
   * @param {Fields} welcome
   */
  #welcomed(link, { tenant, user, max_frame_bytes = 65_536 }) {
    const identity = `${tenant}\n${user}`;
    if (identity !== (this.#identity ??= identity)) return this.end(otherUser());
    this.link = link;
    this.#maxFrameBytes = max_frame_bytes;
    this.#wakeAll();
    if (typeof this.#options.token === "function") this.#keepTokenFresh(link);
    if (link.transport === "sse" && this.#options.transports[0] === "websocket") this.#leaveForWebSocket(link);
  }

  /**
   * Ends a stream once a WebSocket gets through, which it tries less and less often.
   * @param {Link} stream
   */
  async #leaveForWebSocket(stream) {
    for (let attempts = 0; stream === this.link; attempts++) {
      await this.sleep(this.#options.maxDelay * 2 ** Math.min(attempts, 5) * (1 + Math.random()));
      if (stream !== this.link) return;
      /** @type {SocketLink | undefined} */
      let probe;
      // The probe has no token, so the gateway refuses it. That answer shows that a WebSocket gets through.
      const answered = new Promise((resolve) => {
        probe = new SocketLink(new this.#options.WebSocket(this.#url), { op: "ping" }, resolve, () => resolve(""));
      }).catch(ignore);
      await this.sleep(this.timeout, answered);
      const works = await Promise.race([answered, ""]);
      probe?.close(!works);
      if (works && stream === this.link) this.#endLink?.({ code: NORMAL, reason: "A WebSocket gets through now." });
    }
  }

  async #fetchToken() {
    const fetching = Promise.resolve().then(/** @type {() => string | null} */ (this.#options.token));
    await this.sleep(this.timeout, fetching);
    const token = await Promise.race([fetching, undefined]);
    if (token === null) return this.end(new GatewayError("forbidden", "The token function returned null."));
    if (typeof token !== "string") throw new TypeError("The token function gave no text in time.");
    const { sub, tenant, iat, exp } = claimsOf(token);
    // Before the first welcome the tokens' claims are compared, so that waiting calls do not go out as another user.
    const claimed = sub === undefined || this.#identity ? undefined : `${tenant}\n${sub}`;
    if (claimed && claimed !== (this.#claimedIdentity ??= claimed)) return this.end(otherUser());
    // If this device's clock gives an impossible time left, the token's whole lifetime counts.
    const [left, lifetime] = [exp * 1000 - Date.now(), (exp - iat) * 1000];
    const usable = (left > 0 && left < lifetime ? left : lifetime) || 0;
    this.#token = token;
    this.#renewAt = Date.now() + Math.max(1000, usable * (0.5 + Math.random() / 4));
  }

  /** @param {Link} link */
  async #keepTokenFresh(link) {
    for (let attempts = 0; link === this.link; ) {
      await this.sleep(Math.max(0, this.#renewAt - Date.now()));
      if (link !== this.link) return;
      try {
        await this.#fetchToken();
        const token = String(this.#token);
        const build = () => (link === this.link ? { op: "auth", token } : null);
        await this.request(build, () => link.useToken?.(token), Date.now() + this.timeout);
        attempts = 0;
      } catch (error) {
        if (link !== this.link) return;
        // The old token may last until a later attempt. If not, the link ends with 4401.
        this.report(new GatewayError("unavailable", `The token was not renewed. ${error}`));
        this.#renewAt = 0;
        await this.backOff(++attempts);
      }
    }
  }
}

function otherUser() {
  return new GatewayError("forbidden", "The new token is for another user or tenant. Create a new client for them.");
}

/** @param {string} token */
function claimsOf(token) {
  try {
    return { ...JSON.parse(atob(token.split(".")[1].replace(/-/g, "+").replace(/_/g, "/"))) };
  } catch {
    return {}; // the gateway will say what is wrong with it
  }
}
