// Charts of this node's last minute, from /metrics, and whether it reaches Redis.
import { byId, element, request } from "../common/page.js";
import { plot, rounded } from "./draw.js";
import { Panel } from "./panel.js";

const STEP_MS = 1000;
const LONGEST_STEP_SECONDS = 5;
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
  const text = await request("GET", "metrics");
  const totals = new Map([["seconds", performance.now() / 1000]]);
  for (const [, name, value] of text.matchAll(/^gateway_(\w+)(?:\{.*\})? (\S+)$/gm)) {
    totals.set(name, (totals.get(name) ?? 0) + Number(value));
  }
  return (name) => totals.get(name) ?? 0;
}

const lacksRedis = () => request("GET", "readyz").then(() => false, ({ text = "" }) => text.startsWith("Redis"));

let lastCondition;

/** Some panels are read seldom, so all are read again when the node, its Redis or the count of stale tenants changes. */
function watch(state, data) {
  if (state === "loading") return;
  Panel.cause = state === "live" && data.lacksRedis ? "The node cannot reach Redis." : "";
  const condition = [state, Panel.cause, data?.shown.at(-1)("stale_tenants")].join();
  if (lastCondition && condition !== lastCondition) Panel.outdateAll();
  lastCondition = state === "idle" ? undefined : condition;
}

/** The readings of the last minute, and one from before it. */
let readings = [];

export const nodePanel = new Panel("node", {
  every: STEP_MS,
  question: () => [],
  async load() {
    const now = await readTotals();
    // After a pause, as in a hidden tab or an outage, the charts start again and do not pass it off as one step.
    const follows = readings.length > 0 && now("seconds") - readings.at(-1)("seconds") < LONGEST_STEP_SECONDS;
    readings = follows ? [...readings.slice(-POINTS), now] : [now];
    return { shown: readings, lacksRedis: await lacksRedis() };
  },
  watch,
  show({ shown }) {
    const cards = Object.entries(CHARTS).map(([title, measure]) => {
      const values = shown.map((now, step) => {
        const before = shown[step - 1] ?? now;
        return measure(now, (name) => Math.max(0, now(name) - before(name))); // a restart sets counters back
      });
      const figure = element("strong", {}, Number.isFinite(values.at(-1)) ? rounded(values.at(-1)) : "–");
      const line = values.slice(-POINTS).map((value) => (Number.isFinite(value) ? value : 0));
      const caption = element("figcaption", { className: "quiet" }, title);
      return element("figure", { className: "card" }, caption, figure, plot(title, [line], POINTS));
    });
    byId("charts").replaceChildren(...cards);
  },
});
