export type Id = string | number;
export type State = "connecting" | "open" | "closed";
export type Message = {
    op: "message";
    team?: string;
    id?: string;
    cursor?: string;
    data: any;
};
export type UserMessage = {
    op: "user_message";
    from: string;
    team?: string;
    id?: string;
    cursor?: string;
    data: any;
};
export type Events = {
    welcome: {
        op: "welcome";
        tenant: string;
        user: string;
        teams: string[];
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
    access: {
        op: "access";
        granted: string[];
        revoked: string[];
    };
    presence: {
        op: "presence";
        team: string;
        online: string[];
        offline: string[];
    };
    typing: {
        op: "typing";
        team: string;
        from: string;
    };
    gap: {
        op: "gap";
        reason: "expired" | "reset" | "link";
        cursor: string;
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
     *   A function is called whenever a new token is needed. Its null means that the user has signed out.
     */
    token: string | (() => string | null | Promise<string | null>);
    /**
     * Start with the durable messages published since this cursor.
     */
    cursor?: string;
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
export type Fields = {
    op: string;
    [field: string]: any;
};
export type Request = {
    fields: Fields;
    size: number;
    settle: (answer: Fields | null) => void;
};
export declare class GatewayError extends Error {
    code: string;
    /** @type {string | undefined} Of a failed send. Sending again with it cannot publish twice. */
    id: string | undefined;
    /**
     * @param {string} code bad_request, forbidden, rate_limited, unavailable or closed.
     * @param {string} message
     */
    constructor(code: string, message: string);
}
/** Connects at once, and reconnects and resumes by itself until it is closed. */
export declare class Client {
    #private;
    /** @type {State} */
    state: State;
    /** @type {string | undefined} */
    user: string | undefined;
    /** @type {ReadonlySet<string>} The teams that the user can read. */
    teams: ReadonlySet<string>;
    /** @type {string | undefined} The last one seen. */
    cursor: string | undefined;
    /**
     * @param {string | URL} url Such as "wss://example.com/ws", or in a browser a path such as "/ws".
     * @param {Options} options
     */
    constructor(url: string | URL, options: Options);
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
     * Publishes as the user, once however often the link breaks.
     * @param {unknown} data
     * @param {{teams: Id[], id?: Id, durable?: boolean}} options
     * @returns {Promise<string>} The message's id.
     */
    send(data: unknown, { teams, id, durable }: {
        teams: Id[];
        id?: Id;
        durable?: boolean;
    }): Promise<string>;
    /**
     * Dropped while there is no link, since it would be out of date afterwards.
     * @param {Id} team
     */
    typing(team: Id): void;
    /**
     * "presence" events follow, across reconnects, until `unwatch` or the loss of access.
     * @param {Id} team
     * @param {Id[]} [users] Watch only these.
     * @returns {Promise<string[]>} Who is online.
     */
    watch(team: Id, users?: Id[]): Promise<string[]>;
    /** @param {Id} team */
    unwatch(team: Id): Promise<void>;
    /**
     * Who is online in a watched team.
     * @param {Id} team
     */
    online(team: Id): string[];
    close(): void;
}
