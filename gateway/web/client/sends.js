// A client's sends, in the order of its calls.
import { GatewayError, ignore } from "./values.js";

/** @import { GatewayConnection } from "./connection.js" */
/** @import { Fields } from "./links.js" */

const MOST_IN_FLIGHT = 64;

/**
 * @typedef {object} QueuedSend
 * @property {Fields} fields
 * @property {number} attempt The number of its latest attempt, among those of all sends.
 * @property {(value?: unknown) => void} takeTurn
 */

/**
 * A send does not wait for the answer to the one before it, but names that one as `after`.
 * The gateway then refuses it if that one has to be repeated, so none overtakes another.
 */
export class Sends {
  #connection;
  /** @type {QueuedSend[]} */
  #queue = [];
  #attempts = 0;
  /** How many may be in flight. It starts from one after a refusal, so that few are sent in vain. */
  #window = MOST_IN_FLIGHT;
  /** @type {{refusal: GatewayError, until: number} | undefined} When the rate limit allows the next durable send. */
  #limit;

  /** @param {GatewayConnection} connection */
  constructor(connection) {
    this.#connection = connection;
  }

  /** @param {Fields} fields */
  async add(fields) {
    const send = { fields, attempt: 0, takeTurn: ignore };
    this.#queue.push(send);
    try {
      await this.#repeat(send);
    } finally {
      this.#queue.splice(this.#queue.indexOf(send), 1);
      this.#window = Math.min(this.#window + 1, MOST_IN_FLIGHT);
      this.#giveTurns();
    }
  }

  /** @param {QueuedSend} send */
  async #repeat(send) {
    const { fields } = send;
    const deadline = Date.now() + this.#connection.timeout;
    let unrefusedAttempts = 0;
    const build = () => {
      unrefusedAttempts++;
      send.attempt = ++this.#attempts;
      this.#giveTurns();
      return { ...fields, after: this.#queue[this.#queue.indexOf(send) - 1]?.fields.id };
    };
    let refusal;
    while (!refusal) {
      await new Promise((resolve) => {
        send.takeTurn = resolve;
        this.#giveTurns();
      });
      const limit = fields.durable && this.#limit;
      if (limit) await this.#connection.sleepUntil(Math.min(limit.until, deadline));
      if (limit && limit.until >= deadline && !this.#connection.failure) {
        refusal = new GatewayError(limit.refusal.code, limit.refusal.message, Math.max(0, limit.until - Date.now()) / 1000);
        break;
      }
      try {
        return await this.#connection.request(build, ignore, deadline);
      } catch (error) {
        if (!(error instanceof GatewayError) || !["conflict", "rate_limited"].includes(error.code)) throw error;
        unrefusedAttempts--;
        if (error.code === "rate_limited" && !fields.durable) refusal = error;
        else this.#window = 1;
        if (error.code === "rate_limited" && fields.durable) this.#limit = { refusal: error, until: Date.now() + 1000 * (error.retryAfter || 1) };
      }
    }
    // An attempt whose answer was lost may have been published, and "rate_limited" would deny that.
    throw unrefusedAttempts > 0 ? new GatewayError("unavailable", `The send was not confirmed. ${refusal.message}`) : refusal;
  }

  /** A send may go if it is the first, or if the one before it has gone out since its own last attempt. */
  #giveTurns() {
    let before = Infinity;
    // An event stream's POSTs have no order.
    for (const send of this.#queue.slice(0, this.#connection.link?.transport === "websocket" ? this.#window : 1)) {
      if (before > send.attempt) send.takeTurn();
      before = send.attempt;
    }
  }
}
