// Bitmap Gateway's client for browsers, Node and React Native. scripts/client-types generates its declarations.
import { GatewayConnection } from "./connection.js";
import { byKey, changeItems, itemsByKey } from "./contents.js";
import { Rooms } from "./rooms.js";
import { Sends } from "./sends.js";
import { matcher, namesOf, requireFilter, Subscriptions } from "./subscriptions.js";
import { tabKey, TeamRequests, watchedUsers } from "./team-requests.js";
import { bindMethods, callSafely, copyJson, GatewayError, ignore, isSame, randomId, refuseUnknown, toId, toIds, without } from "./values.js";

/** @import { Fields, Link } from "./links.js" */
/** @import { AcceptListener } from "./team-requests.js" */
/** @import { TeamsListener } from "./subscriptions.js" */

/** @typedef {string | number} Id */
/** @typedef {"connecting" | "open" | "closed"} State */
/** @typedef {"websocket" | "sse"} Transport */
/** @typedef {{teams?: Id[], prefixes?: string[]}} Filter */
/** @typedef {{user: string, tab: string, state: any}} EnteredTab A tab that has entered a team. */
/** @typedef {{team?: string, id?: string, cursor?: string, position?: string, data: any}} Content */
/** @typedef {{op: "message"} & Content} Message */
/** @typedef {{op: "user_message", from: string} & Content} UserMessage */
/** @typedef {{key: string, data: any, text?: string, status?: "open" | "done" | "cancelled" | "abandoned"}} Item */
/** @typedef {{op: "set" | "append" | "finish" | "delete", offset?: number} & Partial<Item> & {key: string}} ItemChange */
/** @typedef {{id?: string, from?: string, data: any}} TeamMessage `from` is the user who sent it, unless a backend did. */
/** @typedef {{messages: {id?: Id | null, from?: Id | null, data: any}[], cursor?: string | null}} Loaded */

/**
 * @typedef {object} OpenOptions
 * @property {(asked: {team: string, signal: AbortSignal}) => Loaded | Promise<Loaded>} [load] The newest stored messages, oldest first.
 * @property {boolean} [here] Enter the team, and list who is there.
 * @property {number} [limit] How many of the newest messages to keep. 1,000 by default.
 */

/**
 * @typedef {object} ViewFields
 * @property {"loading" | "live" | "offline" | "forbidden" | "failed"} status
 * @property {any} error Why it has failed, or why the client has ended.
 * @property {readonly TeamMessage[]} messages
 * @property {readonly Item[]} items
 * @property {readonly string[]} typing The other users who have typed in the last 3 s.
 * @property {readonly EnteredTab[]} here
 * @property {boolean} writable
 */
/** @typedef {Readonly<ViewFields>} View A part that has not changed is the same object as in the view before. */

/**
 * @typedef {object} Room
 * @property {View} view
 * @property {(listener: (view: View) => void) => () => void} subscribe Calls the listener now and at each change, until it is removed.
 * @property {() => void} close
 */

/**
 * @typedef {object} Events
 * @property {{op: "welcome", tenant: string, user?: string, teams: string[], writable: string[], cursor: string}} welcome
 * @property {Message} message From a backend.
 * @property {UserMessage} user_message From a user's `send`.
 * @property {{op: "retracted", team?: string, id: string, from?: string, cursor?: string, position?: string}} retracted
 * @property {{op: "items", team: string, changes?: ItemChange[], items?: Item[]}} items After a break it has the whole list.
 * @property {{op: "access", granted: string[], revoked: string[], writable?: string[], read_only?: string[]}} access
 * @property {{op: "presence", team: string, online: string[], offline: string[]}} presence
 * @property {{op: "here", team: string, entered: EnteredTab[], left: {user: string, tab: string}[]}} here
 * @property {{op: "typing", team: string, from: string}} typing
 * @property {{op: "gap", reason: "expired" | "reset" | "link", cursor?: string, teams?: string[]}} gap
 * @property {{op: "error", code: string, message: string, team?: string}} error A refusal that no call waits for.
 * @property {{state: State, error?: GatewayError}} state
 */

/**
 * @typedef {object} Options
 * @property {string | (() => string | null | Promise<string | null>)} [token]
 *   A function is called whenever a new token is needed. Its null means that the user has signed out.
 * @property {Id} [tenant] In place of a token: be a visitor, who can read this tenant's public teams.
 * @property {string} [cursor] Start with the durable messages published since this cursor.
 * @property {Filter} [subscribe] Hear only these teams, and those that `subscribe` adds. By default, all that the user can read.
 * @property {Id} [tab] The id by which a backend can reach this client alone. Random by default.
 * @property {Transport[]} [transports] Which to try, best first. By default "websocket", then "sse".
 * @property {number} [timeout] Milliseconds of silence that end a link, and that a call may take. 30,000 by default.
 * @property {number} [minDelay] The first reconnect comes at a random time within this. 1,000 by default.
 * @property {number} [maxDelay] That span doubles with each failure, up to this. 30,000 by default.
 * @property {new (url: string) => any} [WebSocket] For a runtime without a global one.
 */

const KINDS = ["welcome", "message", "user_message", "retracted", "items", "access", "presence", "here", "typing", "gap", "error", "state"];
// Watches, entries and observations are restored this far apart, which leaves a third of the default max_frames to other requests.
const RESTORE_INTERVAL_MS = 15;
const STATE_INTERVAL_MS = 50;
// How much of a filter goes into the opening of a link. Proxies refuse a URL of over 8 KiB.
const OPENING_FILTER_BYTES = { websocket: 32_000, sse: 6000 };

export { GatewayError };

/**
 * The users of a watch, sorted so that `unwatch` finds it whatever their order.
 * @param {Id[] | null} [users]
 */
function userSet(users) {
  return users ? [...new Set(toIds(users, "user"))].sort() : undefined;
}

/** Connects at once, and reconnects and resumes by itself until it is closed. It belongs to one user or visitor of one tenant. */
export class Client {
  /** @type {State} */
  state = "connecting";
  /** @type {Transport | undefined} Set while the state is "open". */
  transport;
  /** @type {string | undefined} */
  user;
  /** @type {string} */
  tab;
  /** @type {ReadonlySet<string>} The teams that the user can read, of those that this client hears. */
  teams = new Set();
  /** @type {ReadonlySet<string>} Those of `teams` that the user can send to. */
  writable = new Set();
  /** @type {string | undefined} The last cursor seen. */
  cursor;

  #connection;
  #sends;
  /** @type {Subscriptions} */
  #subscriptions;
  /** @type {TeamRequests<string>} */
  #watches;
  /** @type {TeamRequests<EnteredTab>} */
  #entries;
  /** The share of `enter` in an entry, which rooms may hold too. */
  #entering = {};
  /** @type {TeamRequests<Item>} */
  #observations;
  #rooms;
  #wasWelcomed = false;
  /** @type {Map<string, Set<Function>>} */
  #listeners = new Map(KINDS.map((kind) => [kind, new Set()]));

  /**
   * @param {string | URL} url Such as "wss://example.com/ws", or in a browser a path such as "/ws".
   * @param {Options} options
   */
  constructor(url, { cursor, subscribe, tab = randomId(), ...options }) {
    bindMethods(this, Client);
    this.cursor = cursor ?? undefined;
    if (typeof (cursor ?? "") !== "string") throw new TypeError("The cursor option must be text.");
    this.tab = toId(tab, "tab");
    const filter = subscribe ? namesOf(subscribe) : options.tenant === undefined ? undefined : [];
    const connection = (this.#connection = new GatewayConnection(url, options, {
      opening: (transport) => {
        const fitting = this.#subscriptions.opening(OPENING_FILTER_BYTES[transport], this.cursor);
        return { cursor: this.cursor, tab: this.tab, subscribe: fitting };
      },
      onFrame: (frame, text) => this.#receive(frame, text),
      onDown: (state, error) => this.#setState(state, error),
    }));
    this.#sends = new Sends(connection);
    this.#subscriptions = new Subscriptions(connection, filter, this.#replaceTeams.bind(this));
    this.#watches = new TeamRequests(connection, ["watch", "unwatch"], 0, this.#watchAccepted.bind(this));
    this.#entries = new TeamRequests(connection, ["enter", "exit"], STATE_INTERVAL_MS, this.#entryAccepted.bind(this));
    this.#observations = new TeamRequests(connection, ["observe", "unobserve"], 0, this.#observationAccepted.bind(this));
    this.#rooms = new Rooms(this, connection, this.#subscriptions, this.#observations, this.#entries);
  }

  /**
   * @template {keyof Events} Kind
   * @param {Kind} kind
   * @param {(event: Events[Kind], text: string) => void} listener `text` is the frame exactly as it came.
   * @returns {() => void} Removes the listener.
   */
  on(kind, listener) {
    const listeners = this.#listeners.get(kind);
    if (!listeners) throw new TypeError(`There is no event "${kind}". The kinds are ${KINDS.join(", ")}.`);
    if (typeof listener !== "function") throw new TypeError("The listener must be a function.");
    // Wrapped, so that two components can add the same function and each remove its own.
    const added = (/** @type {Events[Kind]} */ event, /** @type {string} */ text) => listener(event, text);
    listeners.add(added);
    return () => void listeners.delete(added);
  }

  /** Resolves once the state is "open", and rejects once it is "closed". */
  async ready() {
    while (this.state === "connecting") await this.#connection.sleep();
    if (this.#connection.failure) throw this.#connection.failure;
  }

  /**
   * One view of a team, with its history and all that happens in it. Any number may be open, beside any subscription.
   * @param {Id} team
   * @param {OpenOptions} [options]
   * @returns {Room}
   */
  open(team, options) {
    return this.#rooms.open(toId(team, "team"), { ...options });
  }

  /**
   * Publishes as the user, in order, and once however often the link breaks. A durable send waits out the rate limit.
   * @param {unknown} data
   * @param {{teams: Id[], id?: Id, durable?: boolean}} options
   * @returns {Promise<string>} The message's id.
   */
  async send(data, options) {
    const { teams, id: givenId, durable = true, ...unknown } = { ...options };
    const id = toId(givenId ?? randomId(), "message");
    try {
      refuseUnknown(unknown);
      await this.#sends.add({ op: "send", teams: toIds(teams, "team"), id, durable, data: copyJson(data, "data") });
      return id;
    } catch (error) {
      // A copy, since all calls share the error that has ended a client.
      const { code, message, retryAfter } = /** @type {GatewayError} */ (error);
      throw Object.assign(new GatewayError(code, message, retryAfter), { id });
    }
  }

  /**
   * Tells the team's other users. Without a link the notice is dropped, since it would be out of date afterwards.
   * @param {Id} team
   */
  typing(team) {
    const notice = { op: "typing", team: toId(team, "team") };
    if (!this.#connection.isVisitor) this.#connection.link?.send(notice);
  }

  /**
   * Hears these teams too, across reconnects, until each call has had its `unsubscribe`.
   * @param {Filter & {cursor?: string}} filter With `cursor`, what the new teams had since then arrives first.
   *   A "gap" names those that were heard already and have had a message since then.
   * @returns {Promise<string[]>} The matching teams that the user can read.
   */
  async subscribe(filter) {
    const { cursor, ...rest } = requireFilter(filter);
    const names = namesOf(rest);
    await this.#connection.inTime("subscribe", this.#subscriptions.add(names, cursor ?? undefined));
    return [...this.teams].filter(matcher(names));
  }

  /** @param {Filter} filter */
  async unsubscribe(filter) {
    const names = namesOf(filter);
    this.#subscriptions.checkRemovable(names);
    await this.#undo(this.#subscriptions.remove(names));
  }

  /**
   * "presence" events follow, across reconnects, until each call has had its `unwatch` or access is lost.
   * @param {Id} team
   * @param {Id[]} [users] Watch only these.
   * @returns {Promise<string[]>} Who is online.
   */
  async watch(team, users) {
    const [name, call] = [toId(team, "team"), { users: userSet(users) }];
    const { calls } = this.#watches.open(name);
    calls.push(call);
    const watching = this.#watches.set(name, { users: watchedUsers(calls) }).catch((error) => {
      if (calls.includes(call)) calls.splice(calls.indexOf(call), 1);
      throw error;
    });
    await this.#connection.inTime("watch", watching);
    return this.online(name).filter((user) => call.users?.includes(user) ?? true);
  }

  /**
   * Undoes the `watch` of these users. Without them it undoes one of everyone, or else the oldest.
   * @param {Id} team
   * @param {Id[]} [users]
   */
  async unwatch(team, users) {
    const [name, named] = [toId(team, "team"), userSet(users)];
    const calls = this.#watches.get(name)?.calls ?? [];
    const position = calls.findIndex((call) => isSame(call.users, named));
    if (calls.length === 0 || (named && position < 0)) return;
    calls.splice(Math.max(0, position), 1);
    await this.#undo(this.#watches.set(name, calls.length > 0 ? { users: watchedUsers(calls) } : null));
  }

  /**
   * Who is online in a watched team.
   * @param {Id} team
   */
  online(team) {
    return [...(this.#watches.get(String(team))?.members?.values() ?? [])];
  }

  /**
   * Shows this tab in the team, across reconnects, until `exit` or the loss of access. "here" events follow.
   * Call it as often as the state changes: quick calls are merged, and the newest state wins.
   * @param {Id} team
   * @param {unknown} [state]
   * @returns {Promise<EnteredTab[]>} Who is here.
   */
  async enter(team, state = null) {
    const name = toId(team, "team");
    await this.#connection.inTime("enter", this.#entries.hold(name, this.#entering, { state: copyJson(state, "state") }));
    return this.here(name);
  }

  /** @param {Id} team */
  async exit(team) {
    await this.#undo(this.#entries.release(toId(team, "team"), this.#entering, {}));
  }

  /**
   * Who is in a team that this tab has entered.
   * @param {Id} team
   */
  here(team) {
    return [...(this.#entries.get(String(team))?.members?.values() ?? [])];
  }

  /**
   * "items" events follow, across reconnects, until each call has had its `unobserve` or access is lost.
   * @param {Id} team
   * @returns {Promise<Item[]>}
   */
  async observe(team) {
    const name = toId(team, "team");
    await this.#connection.inTime("observe", this.#observations.hold(name, { isObserve: true }));
    return this.items(name);
  }

  /** @param {Id} team */
  async unobserve(team) {
    const name = toId(team, "team");
    await this.#undo(this.#observations.release(name, this.#observations.get(name)?.calls.find(({ isObserve }) => isObserve)));
  }

  /**
   * The items of an observed team, in the order of their keys.
   * @param {Id} team
   */
  items(team) {
    return [...(this.#observations.get(String(team))?.members?.values() ?? [])].sort(byKey);
  }

  /**
   * Stops an item that is being streamed. It needs write access.
   * @param {Id} team
   * @param {Id} key
   */
  async cancel(team, key) {
    const request = { op: "cancel", team: toId(team, "team"), key: toId(key, "item") };
    await this.#connection.request(() => request, ignore, Date.now() + this.#connection.timeout);
  }

  /** Lets go of the link until `resume`, as an app does in the background. It is like any other break. */
  suspend() {
    this.#connection.setSuspended("app", true);
  }

  resume() {
    this.#connection.setSuspended("app", false);
  }

  close() {
    this.#connection.end(new GatewayError("closed", "The client is closed."));
  }

  /**
   * Waits for a request that undoes another only while the link lasts, since the link's end has the same effect.
   * @param {Promise<unknown>} request
   */
  async #undo(request) {
    const settled = request.catch(ignore);
    if (this.#connection.link) await this.#connection.sleep(this.#connection.timeout, settled);
  }

  /**
   * @param {State} state
   * @param {GatewayError} [error]
   */
  #setState(state, error) {
    this.state = state;
    this.transport = this.#connection.link?.transport;
    this.#rooms.linkChanged();
    this.#emit("state", { state, error }, "");
  }

  /**
   * @param {string} kind
   * @param {object} event
   * @param {string} text
   */
  #emit(kind, event, text) {
    for (const listener of [...(this.#listeners.get(kind) ?? [])]) callSafely(listener, event, text);
  }

  /**
   * Applies a frame, and tells the listeners. One without `text` is the client's own report of changes during a break.
   * @param {Fields} frame
   */
  #receive(frame, text = JSON.stringify(frame)) {
    this.cursor = frame.cursor ?? this.cursor;
    if ("ref" in frame || frame.repeat) return this.#rooms.receive(frame);
    if (this.#subscriptions.isRepeat(frame)) return;
    if (frame.op === "welcome") return this.#welcomed(frame, text);
    if (frame.op === "access") {
      const { granted, revoked, writable = [], read_only = [] } = frame;
      this.teams = new Set(without([...this.teams, ...granted], revoked));
      this.writable = new Set(without([...this.writable, ...writable], [...revoked, ...read_only]));
      for (const team of revoked) for (const requests of [this.#watches, this.#entries, this.#observations]) requests.revoke(team);
    } else if (frame.op === "items") {
      const observation = this.#observations.get(frame.team);
      if (!observation?.members) return;
      observation.members = changeItems(observation.members, frame);
    } else if (frame.op === "presence") {
      const online = this.#watches.get(frame.team)?.members;
      if (!online) return;
      for (const user of frame.online) online.set(user, user);
      for (const user of frame.offline) online.delete(user);
    } else if (frame.op === "here") {
      const here = this.#entries.get(frame.team)?.members;
      if (!here) return;
      for (const entry of frame.left) here.delete(tabKey(entry));
      for (const entry of frame.entered) here.set(tabKey(entry), entry);
      // The gateway has taken this tab out. Entering again either succeeds or tells why not.
      if (frame.left.some((/** @type {EnteredTab} */ { user, tab }) => user === this.user && tab === this.tab)) {
        this.#entries.repeat(frame.team);
      }
    }
    this.#rooms.receive(frame);
    this.#emit(frame.op, frame, text);
  }

  /**
   * @param {Fields} frame
   * @param {string} text
   */
  #welcomed(frame, text) {
    const isFirst = !this.#wasWelcomed;
    [this.user, this.#wasWelcomed] = [frame.user ?? undefined, true];
    const change = this.#setTeams(this.#subscriptions.confirmed(), frame);
    this.#setState("open");
    this.#emit("welcome", frame, text);
    if (change && !isFirst) this.#receive(change);
    this.#restore(this.#connection.link);
  }

  /** @param {Link | undefined} link */
  async #restore(link) {
    for (const requests of [this.#observations, this.#entries, this.#watches]) {
      for (const team of requests.teams()) {
        if (!link || link !== this.#connection.link) return;
        requests.restore(team);
        await this.#connection.sleep(RESTORE_INTERVAL_MS);
      }
    }
  }

  /** @type {TeamsListener} */
  #replaceTeams(isCovered, answer, afterBreak) {
    const change = this.#setTeams(isCovered, answer);
    if (change && afterBreak) this.#receive(change);
    else if (change) this.#rooms.refresh();
  }

  /**
   * Replaces what is known of the covered teams.
   * @param {(team: string) => boolean} isCovered
   * @param {Fields} answer
   * @returns {Fields | undefined} The difference, as an `access` frame.
   */
  #setTeams(isCovered, answer) {
    /** @type {(before: Iterable<string>, now?: string[]) => [string[], string[]]} */
    const compare = (before, now = []) => [without(now, before).filter(isCovered), without(before, now).filter(isCovered)];
    const [granted, revoked] = compare(this.teams, answer.teams);
    const [writable, unwritable] = compare(this.writable, answer.writable);
    this.teams = new Set([...without(this.teams, revoked), ...granted]);
    this.writable = new Set([...without(this.writable, unwritable), ...writable]);
    const rights = Object.entries({ writable, read_only: without(unwritable, revoked) }).filter(([, teams]) => teams.length > 0);
    if (granted.length + revoked.length + rights.length === 0) return undefined;
    return { op: "access", granted, revoked, ...Object.fromEntries(rights) };
  }

  /** @type {AcceptListener<string>} */
  #watchAccepted(team, request, answer) {
    const before = request.members;
    request.members = new Map(answer.online.map((/** @type {string} */ user) => [user, user]));
    if (!before) return;
    const [online, offline] = [without(answer.online, before.keys()), without(before.keys(), answer.online)];
    if (online.length + offline.length > 0) this.#receive({ op: "presence", team, online, offline });
  }

  /** @type {AcceptListener<Item>} */
  #observationAccepted(team, request, { items, public: isPublic }) {
    request.needsNoGrant = isPublic;
    if (!request.members) request.members = itemsByKey(items);
    else if (!isSame(items.sort(byKey), this.items(team))) this.#receive({ op: "items", team, items });
  }

  /** @type {AcceptListener<EnteredTab>} */
  #entryAccepted(team, request, answer) {
    if (!answer.here) return;
    /** @type {EnteredTab[]} */
    const here = answer.here;
    const [before, now] = [request.members, new Map(here.map((entry) => [tabKey(entry), entry]))];
    request.members = now;
    if (!before) return;
    const entered = here.filter((entry) => !isSame(entry, before.get(tabKey(entry))));
    const left = [...before].filter(([key]) => !now.has(key)).map(([, { user, tab }]) => ({ user, tab }));
    if (entered.length + left.length > 0) this.#receive({ op: "here", team, entered, left });
  }
}
