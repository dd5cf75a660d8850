// Lets a test drive the JavaScript client: calls come on standard input, and answers and events go out, as JSON lines.
import { createInterface } from "node:readline";
import { Client } from "bitmap-gateway";
import WebSocket from "ws";

const { url, slowTimers, ...options } = JSON.parse(process.argv[2]);

if (slowTimers) {
  // As in a hidden tab: timers fire only together, and rarely.
  const { setTimeout, setInterval } = globalThis;
  const slowed = (milliseconds) => Math.ceil(Math.max(1, milliseconds) / slowTimers) * slowTimers;
  globalThis.setTimeout = (work, milliseconds) => setTimeout(work, slowed(milliseconds));
  globalThis.setInterval = (work, milliseconds) => setInterval(work, slowed(milliseconds));
}

function print(line, withMembers) {
  const { tab, transport, teams, writable } = client;
  const members = withMembers ? { tab, transport, teams: [...teams], writable: [...writable] } : undefined;
  console.log(JSON.stringify({ ...line, members }));
}

let tokenRequest;
options.token ??= () =>
  new Promise((resolve, reject) => {
    tokenRequest = { resolve, reject };
    print({ wantsToken: true });
  });

const client = new Client(url, { ...options, WebSocket });
for (const kind of ["welcome", "message", "user_message", "retracted", "access", "presence", "here", "typing", "gap"]) {
  client.on(kind, (_, text) => print({ text }, kind === "welcome" || kind === "access"));
}
client.on("state", ({ state, error }) => print({ state, error: error && { ...error, message: error.message } }));

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { number, call, args, token, failure } = JSON.parse(line);
  if (!call) return failure ? tokenRequest.reject(new Error(failure)) : tokenRequest.resolve(token);
  try {
    print({ number, result: await client[call](...args) }, true);
  } catch (error) {
    print({ number, error: { ...error, message: error.message } });
  }
});
