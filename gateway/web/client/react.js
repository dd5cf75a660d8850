"use client";
// React's way to a client and to the views of its teams.
import { createContext, createElement, useContext, useEffect, useRef, useState } from "react";
import { Client } from "./client.js";
import { FIRST_VIEW } from "./room.js";
import { toId } from "./values.js";

/** @import { ReactElement, ReactNode } from "react" */
/** @import { Id, OpenOptions, Options, View } from "./client.js" */

const Gateway = createContext(/** @type {Client | null | undefined} */ (undefined));

/**
 * The newest of a function that is made anew in each render.
 * @template Value
 * @param {Value} value
 */
function useNewest(value) {
  const newest = useRef(value);
  useEffect(() => void (newest.current = value));
  return newest;
}

/**
 * Holds one client, which connects once it is mounted. It takes the client's options, and `subscribe` is `{}` by default.
 * A client belongs to one user, so give it a `key` that changes with the user.
 * @param {Options & {url: string | URL, children?: ReactNode}} props
 * @returns {ReactElement}
 */
export function GatewayProvider({ children, ...props }) {
  const [client, setClient] = useState(/** @type {Client | null} */ (null));
  const newest = useNewest(props);
  useEffect(() => {
    const { url, token, ...options } = newest.current;
    const askNewest = () => /** @type {Function} */ (newest.current.token)();
    const created = new Client(url, { subscribe: {}, ...options, token: typeof token === "function" ? askNewest : token });
    setClient(created);
    return created.close;
  }, [JSON.stringify(props)]);
  return createElement(Gateway.Provider, { value: client }, children);
}

/** @returns {Client | null} Null on the server, and until the provider is mounted. */
export function useClient() {
  const client = useContext(Gateway);
  if (client === undefined) throw new Error("useClient and useTeam need a GatewayProvider above them.");
  return client;
}

/**
 * The view of `client.open(team, options)`, for as long as the component is mounted.
 * @param {Id | null | undefined} team Without one, the view stays "loading". A malformed one has "failed".
 * @param {OpenOptions} [options]
 * @returns {View}
 */
export function useTeam(team, { load, ...options } = {}) {
  const client = useClient();
  const newestLoad = useNewest(load);
  const [shown, setShown] = useState({ client, team, view: FIRST_VIEW });
  useEffect(() => {
    if (!client || team === null || team === undefined) return;
    try {
      toId(team, "team");
    } catch (error) {
      // An id often comes from the URL, and an error in an effect would unmount the whole app.
      return setShown({ client, team, view: Object.freeze({ ...FIRST_VIEW, status: "failed", error }) });
    }
    const room = client.open(team, { ...options, load: load && ((asked) => (newestLoad.current ?? load)(asked)) });
    room.subscribe((view) => setShown({ client, team, view }));
    return () => {
      room.close();
      setShown({ client, team, view: FIRST_VIEW });
    };
  }, [client, team, Boolean(load), JSON.stringify(options)]);
  // Until the effect has run, the state is still that of the team before.
  return shown.client === client && shown.team === team ? shown.view : FIRST_VIEW;
}
