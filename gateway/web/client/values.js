// The error that calls reject with, the checks of their arguments, and helpers that work in every runtime.

export class GatewayError extends Error {
  /**
   * @param {string} code bad_request, forbidden, rate_limited, unavailable or closed.
   * @param {string} message
   * @param {number} [retryAfter]
   */
  constructor(code, message, retryAfter) {
    super(message);
    this.name = "GatewayError";
    this.code = code;
    /** With rate_limited, the seconds until the limit allows one more. */
    this.retryAfter = retryAfter;
    /** @type {string | undefined} The id of a failed send. Sending again with it cannot publish twice. */
    this.id = undefined;
  }
}

/** @param {string} message */
export function badRequest(message) {
  return new GatewayError("bad_request", message);
}

export function ignore() {}

/**
 * What a listener throws is reported as uncaught, but the other listeners and the client carry on.
 * @param {Function} listener
 * @param {unknown[]} values
 */
export function callSafely(listener, ...values) {
  try {
    listener(...values);
  } catch (error) {
    queueMicrotask(() => {
      throw error;
    });
  }
}

/**
 * Lets an object's methods work behind a Proxy, such as Vue's `ref`, and as plain callbacks.
 * Unbound, they would get the proxy as `this`, which has no private fields.
 * @param {any} instance
 * @param {Function} type Its class.
 */
export function bindMethods(instance, type) {
  for (const name of Object.getOwnPropertyNames(type.prototype)) {
    if (name === "constructor") continue;
    Object.defineProperty(instance, name, { value: instance[name].bind(instance), writable: true, configurable: true });
  }
}

/** @param {object} options */
export function refuseUnknown(options) {
  const [name] = Object.keys(options);
  if (name !== undefined) throw badRequest(`There is no option "${name}".`);
}

/** @type {(value: unknown, kind: string) => string} */
export function toId(value, kind) {
  // A larger number has been rounded already, and may name someone else.
  if (typeof value !== "string" && !Number.isSafeInteger(value)) {
    throw badRequest(`A ${kind} id must be text or a safe integer, not ${String(value)}.`);
  }
  const id = String(value);
  // oxlint-disable-next-line no-control-regex
  if (/^$|[\0-\x1f\x7f-\x9f\ud800-\udfff]/u.test(id) || utf8Length(id) > 256) {
    throw badRequest(`The ${kind} id ${JSON.stringify(id.slice(0, 40))} must be 1 to 256 bytes of text without control characters.`);
  }
  return id;
}

/** @type {(values: unknown, kind: string) => string[]} */
export function toIds(values, kind) {
  if (!Array.isArray(values) && !(values instanceof Set)) throw badRequest(`Expected a list of ${kind} ids, not ${String(values)}.`);
  return [...values].map((value) => toId(value, kind));
}

/**
 * A copy, so that a retry sends what the caller meant. It refuses what `JSON.stringify` would change in silence.
 * @type {(original: unknown, what: string) => unknown}
 */
export function copyJson(original, what) {
  /** @type {(this: any, key: string, value: unknown) => unknown} */
  function check(key, value) {
    const isText = typeof value === "string";
    if (/[\ud800-\udfff]/u.test(key) || (isText && /[\ud800-\udfff]/u.test(value))) {
      throw new Error("it holds half of an emoji or another surrogate pair. Cut text between characters.");
    }
    const isLost =
      (typeof value === "number" && !Number.isFinite(value)) ||
      (value === null && this[key] instanceof Date) ||
      (value === undefined && Array.isArray(this)) ||
      ["function", "symbol"].includes(typeof value) ||
      [Map, Set, Promise, Error, RegExp, ArrayBuffer, globalThis.Blob].some((type) => type && value instanceof type);
    if (isLost) throw new Error(`it holds ${String(this[key]).slice(0, 40)}.`);
    return value;
  }
  try {
    if (original === undefined) throw new Error("it is undefined.");
    return JSON.parse(JSON.stringify(original, check));
  } catch (error) {
    throw badRequest(`The ${what} cannot be written as JSON: ${/** @type {Error} */ (error).message}`);
  }
}

/** @type {(one: unknown, other: unknown) => boolean} */
export function isSame(one, other) {
  return JSON.stringify(one) === JSON.stringify(other);
}

/** @type {(items: Iterable<string>, others: Iterable<string>) => string[]} */
export function without(items, others) {
  const excluded = new Set(others);
  return [...items].filter((item) => !excluded.has(item));
}

/**
 * React Native may have no `TextEncoder`.
 * @param {string} text
 */
export function utf8Length(text) {
  return encodeURIComponent(text).replace(/%../g, "%").length;
}

/** Pages on plain HTTP have no `crypto.randomUUID`, and React Native has no `crypto`. An id need not be secret. */
export function randomId() {
  const parts = globalThis.crypto?.getRandomValues?.(new Uint32Array(4)) ?? [0, 0, 0, 0].map(() => (Math.random() * 2 ** 32) >>> 0);
  return [...parts].map((part) => part.toString(16).padStart(8, "0")).join("");
}
