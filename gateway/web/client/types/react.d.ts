import { Client } from "./client.js";
import type { ReactElement, ReactNode } from "react";
import type { Id, OpenOptions, Options, View } from "./client.js";
/**
 * Holds one client, which connects once it is mounted. It takes the client's options, and `subscribe` is `{}` by default.
 * A client belongs to one user, so give it a `key` that changes with the user.
 * @param {Options & {url: string | URL, children?: ReactNode}} props
 * @returns {ReactElement}
 */
export declare function GatewayProvider({ children, ...props }: Options & {
    url: string | URL;
    children?: ReactNode;
}): ReactElement;
/** @returns {Client | null} Null on the server, and until the provider is mounted. */
export declare function useClient(): Client | null;
/**
 * The view of `client.open(team, options)`, for as long as the component is mounted.
 * @param {Id | null | undefined} team Without one, the view stays "loading". A malformed one has "failed".
 * @param {OpenOptions} [options]
 * @returns {View}
 */
export declare function useTeam(team: Id | null | undefined, { load, ...options }?: OpenOptions): View;
