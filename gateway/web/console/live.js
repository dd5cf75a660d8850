// Live charts of this node, from /metrics.
import { byId, element, request } from "../common/page.js";
import { poll } from "./api.js";
import { plot, rounded } from "./draw.js";

const STEP_MS = 1000;
const POINTS = 60;

// Each takes the totals now, and how far they have risen since the last reading.
const CHARTS = {
  Sockets: (now) => now("sockets"),
  "Messages/s": (_, rise) => rise("messages_total") / rise("seconds"),
  "Deliveries/s": (_, rise) => rise("deliveries_total") / rise("seconds"),
  "Routing, µs each": (_, rise) => (1e6 * rise("routing_seconds_total")) / rise("messages_total"),
  "Cache hits, %": (_, rise) => (100 * rise("cache_hits_total")) / (rise("cache_hits_total") + rise("cache_misses_total")),
  "Lag, ms": (_, rise) => (1e3 * rise("lag_seconds_sum")) / rise("lag_seconds_count"),
  "Drops/s": (_, rise) => rise("dropped_messages_total") / rise("seconds"),
};

/** A function from a metric's name to its sum over all labels. */
async function readTotals() {
  const text = await (await request("GET", "metrics")).text();
  const totals = new Map([["seconds", performance.now() / 1000]]);
  for (const [, name, value] of text.matchAll(/^gateway_(\w+)(?:\{.*\})? (\S+)$/gm)) {
    totals.set(name, (totals.get(name) ?? 0) + Number(value));
  }
  return (name) => totals.get(name) ?? 0;
}

export function showLive() {
  const charts = Object.entries(CHARTS).map(([title, measure]) => ({ title, measure, values: [] }));
  let before;
  poll(STEP_MS, async () => {
    const now = await readTotals().catch(() => undefined);
    byId("live-state").textContent = now ? "The last minute" : "The node does not answer";
    const rise = (name) => Math.max(0, now(name) - (before ?? now)(name)); // a restart sets counters back
    const cards = charts.map(({ title, measure, values }) => {
      const value = now ? measure(now, rise) : NaN;
      if (values.push(Number.isFinite(value) ? value : 0) > POINTS) values.shift();
      const figure = element("strong", {}, Number.isFinite(value) ? rounded(value) : "–");
      const caption = element("figcaption", { className: "quiet" }, title);
      return element("figure", { className: "card" }, caption, figure, plot(title, [values], POINTS));
    });
    byId("live").replaceChildren(...cards);
    before = now;
  });
}
