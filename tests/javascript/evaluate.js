// Evaluates each line of standard input, which is an expression as a JSON string, and prints the result as JSON.
import { createInterface } from "node:readline";
import { Client } from "bitmap-gateway";
import WebSocket from "ws";

const [clients, rooms, views] = [{}, {}, {}];

Object.assign(globalThis, {
  clients,
  rooms,
  views,
  connect(name, url, options) {
    clients[name] = new Client(url, { WebSocket, minDelay: 20, maxDelay: 50, ...options });
  },
  open(name, client, team, { history, ...options }) {
    const load = async ({ signal }) => (await fetch(history, { signal })).json();
    rooms[name] = clients[client].open(team, { load: history ? load : undefined, ...options });
    rooms[name].subscribe((view) => (views[name] = view));
  },
  close(name) {
    rooms[name].close();
    delete views[name];
  },
});

for await (const line of createInterface({ input: process.stdin })) {
  // oxlint-disable-next-line no-eval
  const result = await (0, eval)(JSON.parse(line));
  console.log(JSON.stringify(result ?? null, (_, value) => (value instanceof Error ? value.message : value)));
}
for (const client of Object.values(clients)) client.close();
