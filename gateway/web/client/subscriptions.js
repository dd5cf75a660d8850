// Which teams a client hears.
import { badRequest, ignore, refuseUnknown, toIds } from "./values.js";

/** @import { Filter } from "./client.js" */
/** @import { GatewayConnection } from "./connection.js" */
/** @import { Fields } from "./links.js" */

const NAMES_PER_REQUEST = 100;
const EVERY_TEAM = "^";

/** @typedef {(isCovered: (team: string) => boolean, answer: Fields, afterBreak: boolean) => void} TeamsListener */
/** @typedef {{count: number, confirmed: boolean, request?: Promise<void>, catchUp?: CatchUp}} HeldName */
/** @typedef {{cursor?: string, isCovered: (team: string) => boolean, seen: Set<string>}} CatchUp */

/** Counts the subscriptions, and keeps the gateway's filter equal to them. A name is "=team" or "^prefix". */
export class Subscriptions {
  #connection;
  #onTeams;
  #hearsAll;
  /** @type {Map<string, HeldName>} */
  #held;
  /** @type {Map<string, Promise<unknown>>} The last unfinished request about each name. */
  #unfinished = new Map();
  /** @type {Set<CatchUp>} */
  #catchUps = new Set();

  /**
   * @param {GatewayConnection} connection
   * @param {string[] | undefined} names Without them it hears all that the user is granted, and can add public teams.
   * @param {TeamsListener} onTeams
   */
  constructor(connection, names, onTeams) {
    this.#connection = connection;
    this.#onTeams = onTeams;
    this.#hearsAll = !names;
    this.#held = new Map((names ?? [EVERY_TEAM]).map((name) => [name, { count: 1, confirmed: true }]));
  }

  /**
   * @param {string[]} names
   * @param {string} [cursor]
   */
  async add(names, cursor) {
    const added = names.filter((name) => !this.#held.has(name));
    // With a cursor, the gateway is also asked about the names that are held, and sends a gap if they have had a message.
    const asked = cursor === undefined ? added : names.filter((name) => !this.#willBeCaughtUp(name, cursor));
    for (const name of added) this.#held.set(name, { count: 0, confirmed: false });
    const held = this.#select(names);
    for (const subscription of held.values()) subscription.count++;
    const asking = asked.length > 0 && this.#subscribe(asked, added, cursor, false);
    try {
      await Promise.all([asking, ...[...held.values()].map(({ request }) => request)]);
    } catch (error) {
      this.remove(this.#stillHeld(held)).catch(ignore);
      throw error;
    }
  }

  /** @param {string[]} names */
  async remove(names) {
    const ended = [...this.#select(names)].filter(([, subscription]) => --subscription.count === 0).map(([name]) => name);
    if (ended.length === 0) return;
    for (const name of ended) this.#held.delete(name);
    const fields = { op: "unsubscribe", ...filterOf(ended) };
    const forgetTeams = () => {
      const isHeld = matcher([...this.#held.keys()]);
      this.#onTeams((team) => !isHeld(team), { op: "ok" }, false);
    };
    // The teams are forgotten again at the answer, since an `access` frame may bring them back until then.
    forgetTeams();
    await this.#inTurn(ended, () => this.#connection.request(() => fields, forgetTeams));
  }

  /**
   * Refuses to drop a name that the client would go on hearing without ever having asked for it.
   * @param {string[]} names
   */
  checkRemovable(names) {
    if (!this.#hearsAll || names.every((name) => (this.#held.get(name)?.count ?? 0) > Number(name === EVERY_TEAM))) return;
    throw badRequest("This client hears every team. Create it with the option subscribe: {} to choose among them.");
  }

  /**
   * Resolves once the gateway has a name that did not fit into the opening of the link.
   * @param {string} name
   */
  async restored(name) {
    await this.#held.get(name)?.request?.catch(ignore);
  }

  /** Tells whether a team is among those that the gateway has confirmed. */
  confirmed() {
    return matcher(this.#confirmedNames());
  }

  /**
   * The filter that a new link opens with. What does not fit is subscribed afterwards, and caught up from `cursor`.
   * @param {number} bytes
   * @param {string | undefined} cursor
   */
  opening(bytes, cursor) {
    if (this.#hearsAll && this.#held.size === 1) return undefined;
    const rest = this.#confirmedNames().filter((name) => (bytes -= encodeURIComponent(name).length + 8) < 0);
    for (let start = 0; start < rest.length; start += NAMES_PER_REQUEST) {
      const names = rest.slice(start, start + NAMES_PER_REQUEST);
      this.#subscribe(names, names, cursor, cursor !== undefined).catch((error) => this.#connection.report(error));
    }
    return filterOf(this.#confirmedNames());
  }

  /**
   * Whether the listeners have had this message. A catch-up that a break has cut short starts over, and repeats some.
   * @param {Fields} frame
   */
  isRepeat(frame) {
    if (!("data" in frame) && frame.op !== "retracted") return false;
    let isRepeat = false;
    for (const { isCovered, seen } of this.#catchUps) {
      isRepeat ||= "position" in frame && seen.has(frame.position) && isCovered(frame.team);
      seen.add(frame.position ?? frame.cursor);
    }
    return isRepeat;
  }

  /**
   * Whether another call's catch-up from this very cursor has yet to bring its first message.
   * @param {string} name
   * @param {string} cursor
   */
  #willBeCaughtUp(name, cursor) {
    const catchUp = this.#held.get(name)?.catchUp;
    return catchUp?.cursor === cursor && catchUp.seen.size === 0;
  }

  /**
   * @param {string[]} names
   * @param {string[]} unheard Those of them that the gateway lacks until it answers.
   * @param {string | undefined} cursor
   * @param {boolean} afterBreak
   */
  #subscribe(names, unheard, cursor, afterBreak) {
    const held = this.#select(names);
    const catchUp = { cursor, isCovered: matcher(names), seen: new Set() };
    // After a break, a team that is heard already has been caught up, unless an earlier request gets to it first.
    const check = (cursor !== undefined && (!afterBreak || names.some((name) => this.#unfinished.has(name)))) || undefined;
    const build = () => {
      const wanted = this.#stillHeld(held);
      if (cursor !== undefined) this.#catchUps.add(catchUp);
      return wanted.length > 0 ? { op: "subscribe", ...filterOf(wanted), cursor, check } : null;
    };
    const confirm = (/** @type {Fields} */ answer) => {
      for (const subscription of held.values()) Object.assign(subscription, { confirmed: true, catchUp: undefined });
      this.#onTeams(matcher(this.#stillHeld(held)), answer, afterBreak);
    };
    const request = this.#inTurn(names, () =>
      this.#connection.request(build, confirm).finally(() => this.#catchUps.delete(catchUp)),
    );
    for (const subscription of this.#select(unheard).values()) Object.assign(subscription, { confirmed: false, request, catchUp });
    return request;
  }

  /**
   * Starts `work` after the earlier requests about these names, so that a retry cannot change their order.
   * @param {string[]} names
   * @param {() => Promise<void>} work
   */
  #inTurn(names, work) {
    const request = Promise.all(names.map((name) => this.#unfinished.get(name))).then(work);
    const finished = request.catch(ignore).then(() => {
      for (const name of names) if (this.#unfinished.get(name) === finished) this.#unfinished.delete(name);
    });
    for (const name of names) this.#unfinished.set(name, finished);
    return request;
  }

  /** @param {string[]} names */
  #select(names) {
    const held = names.filter((name) => this.#held.has(name));
    return new Map(held.map((name) => [name, /** @type {HeldName} */ (this.#held.get(name))]));
  }

  /** @param {Map<string, HeldName>} earlier */
  #stillHeld(earlier) {
    return [...earlier.keys()].filter((name) => this.#held.get(name) === earlier.get(name));
  }

  #confirmedNames() {
    return [...this.#held].filter(([, { confirmed }]) => confirmed).map(([name]) => name);
  }
}

/** @type {<Given extends Filter>(filter: Given) => Given} */
export function requireFilter(filter) {
  if (typeof filter === "object" && filter && !(Symbol.iterator in filter)) return filter;
  throw badRequest("A filter must look like { teams: [...], prefixes: [...] }.");
}

/** @param {Filter} filter */
export function namesOf(filter) {
  const { teams = [], prefixes = [], ...unknown } = requireFilter(filter);
  refuseUnknown(unknown);
  const names = [...toIds(teams, "team").map((team) => `=${team}`), ...toIds(prefixes, "prefix").map((prefix) => `^${prefix}`)];
  return [...new Set(names)];
}

/** @param {string[]} names */
function filterOf(names) {
  const marked = (/** @type {string} */ mark) => names.filter((name) => name[0] === mark).map((name) => name.slice(1));
  return { teams: marked("="), prefixes: marked("^") };
}

/** @type {(names: string[]) => (team: string) => boolean} */
export function matcher(names) {
  const [all, { prefixes }] = [new Set(names), filterOf(names)];
  return (team) => all.has(`=${team}`) || prefixes.some((prefix) => team?.startsWith(prefix));
}
