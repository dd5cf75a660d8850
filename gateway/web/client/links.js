// The two transports, behind one interface.
import { ignore } from "./values.js";

/** @import { Transport } from "./client.js" */

export const NORMAL = 1000;
export const NO_CLOSE_FRAME = 1006;
// The client's own code for a link that it ends because its page is suspended. It is never sent.
export const SUSPENDED = 4000;
export const BAD_TOKEN = 4401;
export const KICKED = 4403;
export const SUSPENSION = { code: SUSPENDED, reason: "The client is suspended." };

const PROBE_MS = 5000;
const NO_CONNECTION_LEFT = "Event streams take all of the browser's six connections to this host. Close a tab, or serve HTTP/2.";

/** @typedef {{op: string, [field: string]: any}} Fields A request or a frame. */
/** @typedef {{tenant?: string, cursor?: string, tab: string, subscribe?: {teams: string[], prefixes: string[]}}} Opening */

/**
 * @typedef {object} Ending
 * @property {number} code
 * @property {string} reason
 * @property {number} [lasted] Milliseconds since the welcome, if one came.
 * @property {number} [retryAfter] Seconds before which another attempt would fail, if the gateway has said so.
 */

/**
 * One WebSocket or one stream of server-sent events. After `close` it calls neither of its listeners.
 * @typedef {object} Link
 * @property {Transport} transport
 * @property {(request: Fields) => void} send
 * @property {(isDead: boolean) => void} close
 * @property {(token: string) => void} [useToken] Takes a token that the gateway has accepted for this link's user.
 */

export class SocketLink {
  /** @type {Transport} */
  transport = "websocket";
  #socket;

  /**
   * @param {any} socket
   * @param {Fields} first
   * @param {(text: string) => void} onText
   * @param {(ending: Ending) => void} onEnd
   */
  constructor(socket, first, onText, onEnd) {
    this.#socket = socket;
    // Node's own WebSocket may not follow a failed handshake with a close.
    socket.onerror = () => onEnd({ code: NO_CLOSE_FRAME, reason: "" });
    socket.onopen = () => {
      socket.onerror = ignore; // a close follows, with the code
      this.send(first);
    };
    socket.onclose = (/** @type {CloseEvent} */ { code, reason }) => onEnd({ code, reason });
    socket.onmessage = (/** @type {MessageEvent<string>} */ { data }) => onText(data);
  }

  /** @param {Fields} request */
  send(request) {
    this.#socket.send(JSON.stringify(request));
  }

  /** @param {boolean} isDead */
  close(isDead) {
    const socket = this.#socket;
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.onerror = ignore;
    // Node's `ws` would wait 30 s for a dead peer to answer a close.
    if (isDead && socket.terminate) socket.terminate();
    else socket.close();
  }
}

export class StreamLink {
  /** @type {Transport} */
  transport = "sse";
  #url;
  #token;
  #onText;
  #onEnd;
  /** @type {string | undefined} */
  #stream;
  /** @type {Fields | undefined} */
  #newestConfirm;
  #confirmedNumber = 0;
  #confirming = Promise.resolve();
  #closing = new AbortController();

  /**
   * @param {string} socketUrl
   * @param {Opening & {token?: string}} opening
   * @param {(text: string) => void} onText Empty text is a sign of life.
   * @param {(ending: Ending) => void} onEnd
   */
  constructor(socketUrl, { token, ...opening }, onText, onEnd) {
    this.#url = new URL(socketUrl.replace(/^ws/, "http"));
    this.#url.pathname = this.#url.pathname.replace(/[^/]*$/, "sse");
    if (opening.tenant) this.#url.searchParams.set("tenant", opening.tenant);
    this.#token = token;
    this.#onText = onText;
    this.#onEnd = onEnd;
    this.#read(opening)
      .catch((error) => ({ code: NO_CLOSE_FRAME, reason: error.message }))
      .then((ending) => this.#onEnd(ending));
  }

  /** @param {string} token */
  useToken(token) {
    this.#token = token;
  }

  /** @param {Fields} request */
  send(request) {
    this.#post(request).catch((error) => {
      const refusal = { op: "error", ref: request.ref, code: "unavailable", message: String(error) };
      if ("ref" in request) this.#onText(JSON.stringify(refusal));
    });
  }

  close() {
    this.#onText = this.#onEnd = ignore;
    this.#closing.abort();
  }

  /** @param {Fields} request */
  async #post(request) {
    const needsStream = request.op !== "send" && request.op !== "typing";
    const response = await this.#fetch(this.#url, JSON.stringify(needsStream ? { ...request, stream: this.#stream } : request));
    const answer = await response.json();
    if (response.status === 401) this.#onEnd({ code: BAD_TOKEN, reason: answer.message });
    else if (response.status === 404) this.#onEnd({ code: NO_CLOSE_FRAME, reason: answer.message });
    else if (!answer.op) throw new Error(`The request was answered with HTTP ${response.status}.`);
    // Other answers are taken from the stream, where each has its place among the frames.
    else if (!needsStream || (answer.op === "error" && "ref" in request)) this.#onText(JSON.stringify({ ref: request.ref, ...answer }));
  }

  /**
   * @param {Opening} opening
   * @returns {Promise<Ending>}
   */
  async #read({ cursor, tab, subscribe }) {
    const url = new URL(this.#url);
    for (const [name, value] of Object.entries({ confirm: true, tab, cursor, subscribe: subscribe && true })) {
      if (value) url.searchParams.set(name, String(value));
    }
    for (const team of subscribe?.teams ?? []) url.searchParams.append("team", team);
    for (const prefix of subscribe?.prefixes ?? []) url.searchParams.append("prefix", prefix);
    const response = await this.#fetch(url);
    if (response.status === 401) return { code: NO_CLOSE_FRAME, ...(await response.json()) };
    if (!response.ok || !response.body) throw new Error(`The stream was answered with HTTP ${response.status}.`);
    if (globalThis.document && !(await this.#canPost())) throw new Error(NO_CONNECTION_LEFT);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let unread = "", chunk; !(chunk = await reader.read()).done; ) {
      this.#onText("");
      // The gateway gives each frame one line, and ends a line with a line feed alone.
      const lines = chunk.value.split("\n");
      lines[0] = unread + lines[0];
      unread = lines.pop() ?? "";
      for (const line of lines) if (line.startsWith("data: ")) this.#take(line.slice("data: ".length));
    }
    return { code: NO_CLOSE_FRAME, reason: "The stream ended." };
  }

  /** Whether a request gets through beside the stream. Any answer will do, and so will any failure but a wait. */
  async #canPost() {
    const signal = AbortSignal.timeout(PROBE_MS);
    await fetch(this.#url, { method: "OPTIONS", signal }).catch(ignore);
    return !signal.aborted;
  }

  /** @param {string} text */
  #take(text) {
    if (text.startsWith('{"op":"close"')) return this.#onEnd(JSON.parse(text));
    if (text.startsWith('{"op":"confirm"')) return this.#confirm(JSON.parse(text));
    if (text.startsWith('{"op":"welcome"')) this.#stream = JSON.parse(text).stream;
    this.#onText(text);
  }

  /**
   * Tells the gateway that everything before this frame has arrived. Of the frames that wait, only the newest is posted.
   * @param {Fields} frame
   */
  #confirm(frame) {
    this.#newestConfirm = frame;
    this.#confirmedNumber = Math.max(this.#confirmedNumber, frame.number); // a heartbeat has the number 0
    this.#confirming = this.#confirming.then(async () => {
      if (frame === this.#newestConfirm) await this.#post({ ...frame, number: this.#confirmedNumber }).catch(ignore);
    });
  }

  /**
   * @param {URL} url
   * @param {string} [body]
   */
  #fetch(url, body) {
    const headers = this.#token ? { Authorization: `Bearer ${this.#token}` } : undefined;
    return fetch(url, { method: body ? "POST" : "GET", body, headers, signal: this.#closing.signal });
  }
}
