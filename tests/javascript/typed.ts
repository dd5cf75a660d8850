// Compiled against the installed package: right uses must pass, and wrong ones must not.
import { Client, GatewayError, type UserMessage } from "bitmap-gateway";
import { GatewayProvider, useClient, useTeam } from "bitmap-gateway/react";

const client = new Client("/ws", { token: async () => "token" });
client.on("user_message", (message: UserMessage) => message.from.toUpperCase());
const id: string = await client.send({ text: "hello" }, { teams: ["eng", 42] });
const teams: string[] = await client.subscribe({ prefixes: ["doc:"], cursor: client.cursor });
client.on("here", ({ entered }) => entered.map(({ user, tab }) => user + tab));
client.enter(teams[0], { x: 1 }).catch((error) => error instanceof GatewayError && error.code);
const room = client.open("eng", { load: async ({ team }) => ({ messages: [{ id: 1, from: null, data: team }] }) });
room.subscribe(({ status, items }) => status === "live" && items.map(({ text }) => text?.length));
GatewayProvider({ url: "/ws", tenant: "acme", children: useTeam(7, { here: true }).typing.join() });
// @ts-expect-error: there is no client on the server
useClient().close();
// @ts-expect-error: a view is immutable
room.view.messages.pop();
// @ts-expect-error: there is no such transport
console.log(client.transport === "polling");
// @ts-expect-error: only a user's message has a sender
client.on("message", (message) => message.from);
// @ts-expect-error: teams are required
client.send(id, {});
