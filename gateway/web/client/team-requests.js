// Watches, entries and observations. Each is a request about one team that lasts until it is undone, and is repeated on a new link.
import { ignore, isSame } from "./values.js";

/** @import { GatewayConnection } from "./connection.js" */
/** @import { GatewayError } from "./values.js" */
/** @import { Fields, Link } from "./links.js" */

const MAX_WATCHED_USERS = 1000;

/**
 * @template Member
 * @typedef {object} TeamRequest
 * @property {Fields} [wanted] What the caller last asked for.
 * @property {Fields} [accepted] What the gateway last accepted.
 * @property {Link} [link] The link on which `accepted` was sent.
 * @property {Map<string, Member>} [members] Who is online or here, or the items, from the first answer on.
 * @property {boolean} [needsNoGrant] It observes a public team.
 * @property {{users?: string[], isObserve?: boolean}[]} calls The calls and the rooms that share it.
 */

/**
 * @template Member
 * @typedef {(team: string, request: TeamRequest<Member>, answer: Fields) => void} AcceptListener
 */

/**
 * Keeps the gateway's requests of one kind equal to what the caller wants.
 * Changes that come while a request is under way are merged into the next.
 * @template Member
 */
export class TeamRequests {
  #connection;
  #op;
  #undoOp;
  #interval;
  #onAccept;
  /** @type {Map<string, TeamRequest<Member>>} */
  #teams = new Map();
  /** @type {Map<string, {started: boolean, done: Promise<void>}>} The last unfinished update of each team. */
  #updates = new Map();

  /**
   * @param {GatewayConnection} connection
   * @param {[string, string]} ops The request, and the one that undoes it.
   * @param {number} interval The least milliseconds between two requests about one team.
   * @param {AcceptListener<Member>} onAccept
   */
  constructor(connection, ops, interval, onAccept) {
    this.#connection = connection;
    [this.#op, this.#undoOp] = ops;
    this.#interval = interval;
    this.#onAccept = onAccept;
  }

  teams() {
    return [...this.#teams.keys()];
  }

  /** @param {string} team */
  get(team) {
    return this.#teams.get(team);
  }

  /** @param {string} team */
  open(team) {
    const request = this.#teams.get(team) ?? { calls: [] };
    this.#teams.set(team, request);
    return request;
  }

  /**
   * Resolves once the gateway has these fields, or newer ones.
   * @param {string} team
   * @param {object | null} fields Null undoes the request.
   */
  set(team, fields) {
    if (fields) this.open(team).wanted = { op: this.#op, ...fields, team };
    else this.forget(team);
    return this.#update(team);
  }

  /**
   * Makes the request last until this call is released too.
   * @param {string} team
   * @param {object} call
   * @param {object} [fields] By default they stay as they are.
   */
  hold(team, call, fields) {
    const { calls, wanted } = this.open(team);
    if (!calls.includes(call)) calls.push(call);
    return this.set(team, fields ?? wanted ?? {});
  }

  /**
   * @param {string} team
   * @param {object | undefined} call It does nothing if a loss of access has ended the call.
   * @param {object} [fields] For the calls that remain.
   */
  async release(team, call, fields) {
    const calls = this.#teams.get(team)?.calls ?? [];
    if (!call || !calls.includes(call)) return;
    calls.splice(calls.indexOf(call), 1);
    if (calls.length === 0 || fields) await this.set(team, calls.length > 0 && fields ? fields : null);
  }

  /**
   * Whether the present link has accepted a request that this call holds.
   * @param {string} team
   * @param {object} call
   */
  isCurrent(team, call) {
    const request = this.#teams.get(team);
    return Boolean(request?.link && request.link === this.#connection.link && request.calls.includes(call));
  }

  /** @param {string} team */
  forget(team) {
    this.#teams.delete(team);
  }

  /**
   * The socket no longer hears the team. If that may leave the request standing, the gateway's answer decides.
   * @param {string} team
   */
  revoke(team) {
    const request = this.#teams.get(team);
    if (request?.needsNoGrant) this.repeat(team);
    else if (request?.accepted) this.forget(team);
  }

  /**
   * Makes the request again although this link has accepted it.
   * @param {string} team
   */
  repeat(team) {
    this.open(team).link = undefined;
    this.restore(team);
  }

  /** @param {string} team */
  restore(team) {
    if (this.#teams.get(team)?.accepted) this.#update(team).catch((error) => this.#connection.report(error, team));
  }

  /** @param {string} team */
  #update(team) {
    const last = this.#updates.get(team);
    if (last && !last.started) return last.done;
    const waitOutInterval = async (/** @type {Promise<void>} */ done) => {
      await done.catch(ignore);
      if (this.#interval) await this.#connection.sleep(this.#interval);
    };
    const done = Promise.resolve(last && waitOutInterval(last.done)).then(() => {
      update.started = true;
      return this.#send(team);
    });
    const update = { started: false, done };
    this.#updates.set(team, update);
    waitOutInterval(done).then(() => this.#updates.get(team) === update && this.#updates.delete(team));
    return done;
  }

  /** @param {string} team */
  async #send(team) {
    /** @type {TeamRequest<Member> | undefined} */
    let request;
    /** @type {Fields | undefined} */
    let sent;
    const build = () => {
      request = this.#teams.get(team);
      sent = request?.wanted;
      if (!request || !sent) return { op: this.#undoOp, team };
      if (request.link !== this.#connection.link) return sent;
      if (isSame(sent, request.accepted)) return null;
      return sent.op === "enter" ? { ...sent, list: false } : sent;
    };
    const accept = (/** @type {Fields} */ answer) => {
      if (!request) return;
      Object.assign(request, { accepted: sent, link: this.#connection.link });
      if (request === this.#teams.get(team)) this.#onAccept(team, request, answer);
    };
    try {
      await this.#connection.request(build, accept);
    } catch (error) {
      if (!request || request !== this.#teams.get(team)) return;
      if (request.wanted === sent) {
        // A refused change leaves the gateway with what it had accepted before.
        const holds = request.link === this.#connection.link && /** @type {GatewayError} */ (error).code !== "forbidden";
        if (holds) request.wanted = request.accepted;
        else this.forget(team);
      }
      throw error;
    }
  }
}

/**
 * The users of all the calls, or undefined for everyone. Past the gateway's limit, newer calls replace older ones.
 * @param {{users?: string[]}[]} calls
 */
export function watchedUsers(calls) {
  if (calls.some(({ users }) => !users)) return undefined;
  const lists = calls.map(({ users = [] }) => users).reverse();
  return [...new Set(lists.flat())].slice(0, Math.max(MAX_WATCHED_USERS, lists[0].length)).sort();
}

/** @param {{user: string, tab: string}} entry */
export function tabKey({ user, tab }) {
  return `${user}\n${tab}`; // no id holds a control character
}
