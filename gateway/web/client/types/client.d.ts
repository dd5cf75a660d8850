import { GatewayError } from "./values.js";
export type Id = string | number;
export type State = "connecting" | "open" | "closed";
export type Transport = "websocket" | "sse";
export type Filter = {
    teams?: Id[];
    prefixes?: string[];
};
export type EnteredTab = {
    user: string;
    tab: string;
    state: any;
};
export type Content = {
    team?: string;
    id?: string;
    cursor?: string;
    position?: string;
    data: any;
};
export type Message = {
    op: "message";
} & Content;
export type UserMessage = {
    op: "user_message";
    from: string;
} & Content;
export type Item = {
    key: string;
    data: any;
    text?: string;
    status?: "open" | "done" | "cancelled" | "abandoned";
};
export type ItemChange = {
    op: "set" | "append" | "finish" | "delete";
    offset?: number;
} & Partial<Item> & {
    key: string;
};
export type TeamMessage = {
    id?: string;
    from?: string;
    data: any;
};
export type Loaded = {
    messages: {
        id?: Id | null;
        from?: Id | null;
        data: any;
    }[];
    cursor?: string | null;
};
export type OpenOptions = {
    /**
     * The newest stored messages, oldest first.
     */
    load?: (asked: {
        team: string;
        signal: AbortSignal;
    }) => Loaded | Promise<Loaded>;
    /**
     * Enter the team, and list who is there.
     */
    here?: boolean;
    /**
     * How many of the newest messages to keep. 1,000 by default.
     */
    limit?: number;
};
export type ViewFields = {
    status: "loading" | "live" | "offline" | "forbidden" | "failed";
    /**
     * Why it has failed, or why the client has ended.
     */
    error: any;
    messages: readonly TeamMessage[];
    items: readonly Item[];
    /**
     * The other users who have typed in the last 3 s.
     */
    typing: readonly string[];
    here: readonly EnteredTab[];
    writable: boolean;
};
export type View = Readonly<ViewFields>;
export type Room = {
    view: View;
    /**
     * Calls the listener now and at each change, until it is removed.
     */
    subscribe: (listener: (view: View) => void) => () => void;
    close: () => void;
};
export type Events = {
    welcome: {
        op: "welcome";
        tenant: string;
        user?: string;
        teams: string[];
        writable: string[];
        cursor: string;
    };
    /**
     * From a backend.
     */
    message: Message;
    /**
     * From a user's `send`.
     */
    user_message: UserMessage;
    retracted: {
        op: "retracted";
        team?: string;
        id: string;
        from?: string;
        cursor?: string;
        position?: string;
    };
    /**
     * After a break it has the whole list.
     */
    items: {
        op: "items";
        team: string;
        changes?: ItemChange[];
        items?: Item[];
    };
    access: {
        op: "access";
        granted: string[];
        revoked: string[];
        writable?: string[];
        read_only?: string[];
    };
    presence: {
        op: "presence";
        team: string;
        online: string[];
        offline: string[];
    };
    here: {
        op: "here";
        team: string;
        entered: EnteredTab[];
        left: {
            user: string;
            tab: string;
        }[];
    };
    typing: {
        op: "typing";
        team: string;
        from: string;
    };
    gap: {
        op: "gap";
        reason: "expired" | "reset" | "link";
        cursor?: string;
        teams?: string[];
    };
    /**
     * A refusal that no call waits for.
     */
    error: {
        op: "error";
        code: string;
        message: string;
        team?: string;
    };
    state: {
        state: State;
        error?: GatewayError;
    };
};
export type Options = {
    /**
     * A function is called whenever a new token is needed. Its null means that the user has signed out.
     */
    token?: string | (() => string | null | Promise<string | null>);
    /**
     * In place of a token: be a visitor, who can read this tenant's public teams.
     */
    tenant?: Id;
    /**
     * Start with the durable messages published since this cursor.
     */
    cursor?: string;
    /**
     * Hear only these teams, and those that `subscribe` adds. By default, all that the user can read.
     */
    subscribe?: Filter;
    /**
     * The id by which a backend can reach this client alone. Random by default.
     */
    tab?: Id;
    /**
     * Which to try, best first. By default "websocket", then "sse".
     */
    transports?: Transport[];
    /**
     * Milliseconds of silence that end a link, and that a call may take. 30,000 by default.
     */
    timeout?: number;
    /**
     * The first reconnect comes at a random time within this. 1,000 by default.
     */
    minDelay?: number;
    /**
     * That span doubles with each failure, up to this. 30,000 by default.
     */
    maxDelay?: number;
    /**
     * For a runtime without a global one.
     */
    WebSocket?: new (url: string) => any;
};
export { GatewayError };
/** Connects at once, and reconnects and resumes by itself until it is closed. It belongs to one user or visitor of one tenant. */
export declare class Client {
    #private;
    /** @type {State} */
    state: State;
    /** @type {Transport | undefined} Set while the state is "open". */
    transport: Transport | undefined;
    /** @type {string | undefined} */
    user: string | undefined;
    /** @type {string} */
    tab: string;
    /** @type {ReadonlySet<string>} The teams that the user can read, of those that this client hears. */
    teams: ReadonlySet<string>;
    /** @type {ReadonlySet<string>} Those of `teams` that the user can send to. */
    writable: ReadonlySet<string>;
    /** @type {string | undefined} The last cursor seen. */
    cursor: string | undefined;
    /**
     * @param {string | URL} url Such as "wss://example.com/ws", or in a browser a path such as "/ws".
     * @param {Options} options
     */
    constructor(url: string | URL, { cursor, subscribe, tab, ...options }: Options);
    /**
     * @template {keyof Events} Kind
     * @param {Kind} kind
     * @param {(event: Events[Kind], text: string) => void} listener `text` is the frame exactly as it came.
     * @returns {() => void} Removes the listener.
     */
    on<Kind extends keyof Events>(kind: Kind, listener: (event: Events[Kind], text: string) => void): () => void;
    /** Resolves once the state is "open", and rejects once it is "closed". */
    ready(): Promise<void>;
    /**
     * One view of a team, with its history and all that happens in it. Any number may be open, beside any subscription.
     * @param {Id} team
     * @param {OpenOptions} [options]
     * @returns {Room}
     */
    open(team: Id, options?: OpenOptions): Room;
    /**
     * Publishes as the user, in order, and once however often the link breaks. A durable send waits out the rate limit.
     * @param {unknown} data
     * @param {{teams: Id[], id?: Id, durable?: boolean}} options
     * @returns {Promise<string>} The message's id.
     */
    send(data: unknown, options: {
        teams: Id[];
        id?: Id;
        durable?: boolean;
    }): Promise<string>;
    /**
     * Tells the team's other users. Without a link the notice is dropped, since it would be out of date afterwards.
     * @param {Id} team
     */
    typing(team: Id): void;
    /**
     * Hears these teams too, across reconnects, until each call has had its `unsubscribe`.
     * @param {Filter & {cursor?: string}} filter With `cursor`, what the new teams had since then arrives first.
     *   A "gap" names those that were heard already and have had a message since then.
     * @returns {Promise<string[]>} The matching teams that the user can read.
     */
    subscribe(filter: Filter & {
        cursor?: string;
    }): Promise<string[]>;
    /** @param {Filter} filter */
    unsubscribe(filter: Filter): Promise<void>;
    /**
     * "presence" events follow, across reconnects, until each call has had its `unwatch` or access is lost.
     * @param {Id} team
     * @param {Id[]} [users] Watch only these.
     * @returns {Promise<string[]>} Who is online.
     */
    watch(team: Id, users?: Id[]): Promise<string[]>;
    /**
     * Undoes the `watch` of these users. Without them it undoes one of everyone, or else the oldest.
     * @param {Id} team
     * @param {Id[]} [users]
     */
    unwatch(team: Id, users?: Id[]): Promise<void>;
    /**
     * Who is online in a watched team.
     * @param {Id} team
     */
    online(team: Id): string[];
    /**
     * Shows this tab in the team, across reconnects, until `exit` or the loss of access. "here" events follow.
     * Call it as often as the state changes: quick calls are merged, and the newest state wins.
     * @param {Id} team
     * @param {unknown} [state]
     * @returns {Promise<EnteredTab[]>} Who is here.
     */
    enter(team: Id, state?: unknown): Promise<EnteredTab[]>;
    /** @param {Id} team */
    exit(team: Id): Promise<void>;
    /**
     * Who is in a team that this tab has entered.
     * @param {Id} team
     */
    here(team: Id): EnteredTab[];
    /**
     * "items" events follow, across reconnects, until each call has had its `unobserve` or access is lost.
     * @param {Id} team
     * @returns {Promise<Item[]>}
     */
    observe(team: Id): Promise<Item[]>;
    /** @param {Id} team */
    unobserve(team: Id): Promise<void>;
    /**
     * The items of an observed team, in the order of their keys.
     * @param {Id} team
     */
    items(team: Id): Item[];
    /**
     * Stops an item that is being streamed. It needs write access.
     * @param {Id} team
     * @param {Id} key
     */
    cancel(team: Id, key: Id): Promise<void>;
    /** Lets go of the link until `resume`, as an app does in the background. It is like any other break. */
    suspend(): void;
    resume(): void;
    close(): void;
}
