// A client's open rooms: which frames each gets, and when it may make its requests.
import { TeamRoom } from "./room.js";
import { badRequest, refuseUnknown } from "./values.js";

/** @import { Client, EnteredTab, Item, OpenOptions } from "./client.js" */
/** @import { GatewayConnection } from "./connection.js" */
/** @import { Fields } from "./links.js" */
/** @import { Subscriptions } from "./subscriptions.js" */
/** @import { TeamRequests } from "./team-requests.js" */

// A room makes up to five requests to catch up. At this pace, any number of rooms stay within the default max_frames.
const TURNS_AT_ONCE = 60;
const TURN_MS = 100;
const TEAM_FRAMES = ["message", "user_message", "items", "here", "typing"];

export class Rooms {
  /** Whether the link has ended, or the first attempt has failed. */
  isDown = false;
  /** @type {Map<string, Set<TeamRoom>>} */
  #byTeam = new Map();
  /** @type {Fields[]} The frames of the replay whose answer is next. */
  #replayed = [];
  #lastTurn = -Infinity;

  /**
   * @param {Client} client
   * @param {GatewayConnection} connection
   * @param {Subscriptions} subscriptions
   * @param {TeamRequests<Item>} observations
   * @param {TeamRequests<EnteredTab>} entries
   */
  constructor(client, connection, subscriptions, observations, entries) {
    this.client = client;
    this.connection = connection;
    this.subscriptions = subscriptions;
    this.observations = observations;
    this.entries = entries;
  }

  /**
   * @param {string} team
   * @param {OpenOptions} options
   */
  open(team, { load, here = false, limit = 1000, ...unknown }) {
    refuseUnknown(unknown);
    if (load !== undefined && typeof load !== "function") throw badRequest("The load option must be a function.");
    if (!(Number.isSafeInteger(limit) && limit > 0)) throw badRequest(`The limit must be a positive integer, not ${limit}.`);
    const room = new TeamRoom(this, team, { load, here, limit });
    this.#byTeam.set(team, (this.#byTeam.get(team) ?? new Set()).add(room));
    return room.handle();
  }

  /**
   * @param {string} team
   * @param {TeamRoom} room
   */
  remove(team, room) {
    this.#byTeam.get(team)?.delete(room);
    if (this.#byTeam.get(team)?.size === 0) this.#byTeam.delete(team);
  }

  /** @param {Fields} frame */
  receive(frame) {
    const { op, team } = frame;
    if (frame.repeat === "replay") this.#replayed.push(frame);
    else if ("complete" in frame) frame.replayed = this.#replayed.splice(0);
    else if (op === "access") this.refresh();
    // A retraction names only the first of its message's teams.
    else if (op === "gap" || op === "retracted") for (const room of this.#all()) room.receive(frame);
    else if (TEAM_FRAMES.includes(op)) for (const room of [...(this.#byTeam.get(team) ?? [])]) room.receive(frame);
  }

  /** Call it when a link has begun or ended, or an attempt has failed. */
  linkChanged() {
    [this.isDown, this.#replayed] = [!this.connection.link, []];
    this.refresh();
  }

  refresh() {
    for (const room of this.#all()) room.refresh();
  }

  async takeTurn() {
    const now = Date.now();
    // The upper bound keeps a clock that is set back from delaying every room.
    const longestQueue = TURN_MS * this.#all().length;
    this.#lastTurn = Math.min(Math.max(this.#lastTurn + TURN_MS, now - TURNS_AT_ONCE * TURN_MS), now + longestQueue);
    await this.connection.sleepUntil(this.#lastTurn);
  }

  #all() {
    return [...this.#byTeam.values()].flatMap((rooms) => [...rooms]);
  }
}
