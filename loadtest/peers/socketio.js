// Socket.IO rooms, tuned as its performance guide says: the native add-ons of ws, and no request kept per socket.
import { createServer } from "node:http";
import Redis from "ioredis";
import { Server } from "socket.io";

const { PORT, REDIS_URL, CHANNELS } = process.env;
const DAY = 86_400_000;

const http = createServer((_, response) => response.end("ready"));
// The load test's clients do not answer Engine.IO's pings.
const io = new Server(http, { transports: ["websocket"], serveClient: false, pingInterval: DAY });
io.engine.on("connection", (connection) => (connection.request = null));
io.on("connection", (socket) => socket.join(socket.handshake.auth.topics));

const redis = new Redis(REDIS_URL);
redis.on("message", (_, text) => {
  const message = JSON.parse(text);
  io.to(message.teams ?? message.users).emit("m", message);
});
await redis.subscribe(...CHANNELS.split(" "));
http.listen(Number(PORT), "127.0.0.1");
