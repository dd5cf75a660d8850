// Bun's built-in uWebSockets topics. Clients name their own topics: there is no access control.
const { PORT, REDIS_URL, CHANNELS } = process.env;
const MAX_BATCH = 10_000;

const queue = [];
const redis = new Bun.RedisClient(REDIS_URL);
await redis.subscribe(CHANNELS.split(" "), (text) => queue.push(text) === 1 && setImmediate(flush, 0));

// Bun writes each socket once per turn of its loop. So publishing waits until a turn has brought no more from Redis,
// which makes the writes as large as the backlog allows.
function flush(lengthBefore) {
  if (queue.length > lengthBefore && queue.length < MAX_BATCH) return setImmediate(flush, queue.length);
  for (const text of queue.splice(0)) {
    const { teams, users } = JSON.parse(text);
    server.publish((teams ?? users)[0], text);
  }
}

const server = Bun.serve({
  hostname: "127.0.0.1",
  port: Number(PORT),
  fetch(request) {
    const topics = request.url.slice(request.url.lastIndexOf("/") + 1);
    if (!server.upgrade(request, { data: topics })) return new Response("ready");
  },
  websocket: {
    perMessageDeflate: false,
    open(socket) {
      for (const topic of socket.data.split(",")) socket.subscribe(topic);
    },
    message() {},
  },
});
