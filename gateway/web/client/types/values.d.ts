export declare class GatewayError extends Error {
    code: string;
    /** With rate_limited, the seconds until the limit allows one more. */
    retryAfter: number | undefined;
    /** @type {string | undefined} The id of a failed send. Sending again with it cannot publish twice. */
    id: string | undefined;
    /**
     * @param {string} code bad_request, forbidden, rate_limited, unavailable or closed.
     * @param {string} message
     * @param {number} [retryAfter]
     */
    constructor(code: string, message: string, retryAfter?: number);
}
/** @param {string} message */
export declare function badRequest(message: string): GatewayError;
export declare function ignore(): void;
/**
 * What a listener throws is reported as uncaught, but the other listeners and the client carry on.
 * @param {Function} listener
 * @param {unknown[]} values
 */
export declare function callSafely(listener: Function, ...values: unknown[]): void;
/**
 * Lets an object's methods work behind a Proxy, such as Vue's `ref`, and as plain callbacks.
 * Unbound, they would get the proxy as `this`, which has no private fields.
 * @param {any} instance
 * @param {Function} type Its class.
 */
export declare function bindMethods(instance: any, type: Function): void;
/** @param {object} options */
export declare function refuseUnknown(options: object): void;
/** @type {(value: unknown, kind: string) => string} */
export declare function toId(value: unknown, kind: string): string;
/** @type {(values: unknown, kind: string) => string[]} */
export declare function toIds(values: unknown, kind: string): string[];
/**
 * A copy, so that a retry sends what the caller meant. It refuses what `JSON.stringify` would change in silence.
 * @type {(original: unknown, what: string) => unknown}
 */
export declare function copyJson(original: unknown, what: string): unknown;
/** @type {(one: unknown, other: unknown) => boolean} */
export declare function isSame(one: unknown, other: unknown): boolean;
/** @type {(items: Iterable<string>, others: Iterable<string>) => string[]} */
export declare function without(items: Iterable<string>, others: Iterable<string>): string[];
/**
 * React Native may have no `TextEncoder`.
 * @param {string} text
 */
export declare function utf8Length(text: string): number;
/** Pages on plain HTTP have no `crypto.randomUUID`, and React Native has no `crypto`. An id need not be secret. */
export declare function randomId(): string;
