// A client's sends, in the order of its calls.
import { GatewayError, ignore } from "./values.js";

/** @import { GatewayConnection } from "./connection.js" */
/** @import { Fields } from "./links.js" */

/** Only one send is under way at a time, so none overtakes another that has to be repeated. */
export class Sends {
  #connection;
  /** @type {Promise<unknown>} */
  #last = Promise.resolve();
  /** @type {{refusal: GatewayError, until: number} | undefined} When the rate limit allows the next durable send. */
  #limit;

  /** @param {GatewayConnection} connection */
  constructor(connection) {
    this.#connection = connection;
  }

  /** @param {Fields} fields */
  add(fields) {
    const deadline = Date.now() + this.#connection.timeout;
    const sent = this.#last.then(() => this.#send(fields, deadline));
    this.#last = sent.catch(ignore);
    return sent;
  }

  /**
   * @param {Fields} fields
   * @param {number} deadline
   */
  async #send(fields, deadline) {
    let unrefusedAttempts = 0;
    const build = () => {
      unrefusedAttempts++;
      return fields;
    };
    let refusal;
    while (!refusal) {
      const limit = fields.durable && this.#limit;
      if (limit) await this.#connection.sleepUntil(Math.min(limit.until, deadline));
      if (limit && limit.until >= deadline && !this.#connection.failure) {
        refusal = new GatewayError(limit.refusal.code, limit.refusal.message, Math.max(0, limit.until - Date.now()) / 1000);
        break;
      }
      try {
        return await this.#connection.request(build, ignore, deadline);
      } catch (error) {
        if (!(error instanceof GatewayError) || error.code !== "rate_limited") throw error;
        unrefusedAttempts--;
        if (fields.durable) this.#limit = { refusal: error, until: Date.now() + 1000 * (error.retryAfter || 1) };
        else refusal = error;
      }
    }
    // An attempt whose answer was lost may have been published, and "rate_limited" would deny that.
    throw unrefusedAttempts > 0 ? new GatewayError("unavailable", `The send was not confirmed. ${refusal.message}`) : refusal;
  }
}
