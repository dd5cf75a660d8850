// What a team holds: its newest messages, and its items.

/** @import { Item, TeamMessage } from "./client.js" */
/** @import { Fields } from "./links.js" */

/** @param {{id?: unknown, from?: unknown}} message */
function messageKey({ id, from = "" }) {
  return id === undefined ? Symbol() : `${from}\n${id}`; // no id holds a control character
}

/** Each message once, by its sender and id, in the order in which they were first added. */
export class Messages {
  #limit;
  /** @type {Map<string | symbol, TeamMessage>} */
  #byKey = new Map();
  /** @type {readonly TeamMessage[] | undefined} */
  #list;

  /**
   * @param {number} limit
   * @param {{id?: unknown, from?: unknown, data: unknown}[]} loaded A database may give numbers and nulls for ids.
   */
  constructor(limit, loaded = []) {
    this.#limit = limit;
    for (const { id, from, ...rest } of loaded) this.#add({ id: id?.toString(), from: from?.toString(), ...rest });
  }

  /** @param {Fields} frame A message, or its retraction. */
  apply({ op, id, from, data }) {
    if (op !== "retracted") this.#add({ id, from, data });
    else if (this.#byKey.delete(messageKey({ id, from }))) this.#list = undefined;
  }

  /** The same array until something changes. Only now are the oldest dropped, so that a merge knows all that was loaded. */
  list() {
    if (this.#list) return this.#list;
    for (const key of this.#byKey.keys()) {
      if (this.#byKey.size <= this.#limit) break;
      this.#byKey.delete(key);
    }
    return (this.#list = Object.freeze([...this.#byKey.values()]));
  }

  /** @param {TeamMessage} message */
  #add(message) {
    const key = messageKey(message);
    if (this.#byKey.has(key)) return;
    this.#byKey.set(key, Object.freeze(message));
    this.#list = undefined;
  }
}

/** @type {(one: Item, other: Item) => number} */
export function byKey(one, other) {
  return one.key < other.key ? -1 : 1;
}

/** @type {(items: Item[]) => Map<string, Item>} */
export function itemsByKey(items) {
  return new Map(items.map((item) => [item.key, Object.freeze(item)]));
}

/**
 * Applies an `items` frame. A changed item is a new object, so earlier views keep theirs.
 * @param {Map<string, Item>} items
 * @param {Fields} frame
 */
export function changeItems(items, frame) {
  if (frame.items) return itemsByKey(frame.items);
  for (const { op, key, data, offset, text, status } of frame.changes) {
    const before = items.get(key);
    if (op === "delete") items.delete(key);
    else if (op === "set") items.set(key, Object.freeze({ key, data }));
    else if (op === "finish" && before) items.set(key, Object.freeze({ ...before, status }));
    else if (op === "append") {
      items.set(key, Object.freeze({ key, data: before?.data ?? null, text: offset ? before?.text + text : text, status: "open" }));
    }
  }
  return items;
}
