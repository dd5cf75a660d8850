// What a tenant has used, and its quota.
import { byId, element, onSubmit } from "../common/page.js";
import { callTenant } from "./api.js";
import { choice } from "./choice.js";
import { count, dayPlot, definitions, size } from "./draw.js";
import { Panel } from "./panel.js";

const FIGURES = {
  messages: ["Messages", count],
  deliveries: ["Deliveries", count],
  bytes: ["Bytes", size],
  peak_sockets: ["Peak sockets", count],
  socket_minutes: ["Socket minutes", (minutes) => count(Number(minutes.toFixed(1)))],
};

const question = () => choice().tenant && [choice().tenant];

const usagePanel = new Panel("usage", {
  every: 5000,
  question,
  load: (tenant) => callTenant(tenant, ["usage"]),
  empty: ({ days }) => days.every((day) => Object.keys(FIGURES).every((name) => !day[name])) && "It has used nothing in the last 30 days.",
  show({ days }) {
    const name = byId("usage-figure").value;
    const oldestFirst = days.toReversed();
    const today = Object.entries(FIGURES).map(([figure, [label, format]]) => [label, format(days[0][figure])]);
    byId("usage-today").replaceChildren(...definitions(Object.fromEntries(today)));
    const [label, format] = FIGURES[name];
    byId("usage-plot").replaceChildren(...dayPlot(`${label} by UTC day`, oldestFirst, [name], format));
  },
});

byId("usage-figure").append(...Object.entries(FIGURES).map(([value, [label]]) => element("option", { value }, label)));
byId("usage-figure").onchange = () => usagePanel.redraw();

const form = byId("set-quota");

const quotaPanel = new Panel("quota", {
  question,
  load: (tenant) => callTenant(tenant, ["status"]),
  show({ quota_sockets, quota_messages_per_second }) {
    const limit = (value) => (value === null ? "no limit" : count(value));
    byId("limits").replaceChildren(...definitions({ Sockets: limit(quota_sockets), "Messages a second": limit(quota_messages_per_second) }));
    // As defaults, so that a refresh leaves alone what is being typed.
    form.elements.sockets.defaultValue = quota_sockets ?? "";
    form.elements.rate.defaultValue = quota_messages_per_second ?? "";
  },
});

onSubmit(form, async ({ sockets, rate }) => {
  const limit = (field) => (field.value === "" ? null : field.valueAsNumber);
  const body = JSON.stringify({ sockets: limit(sockets), messages_per_second: limit(rate) });
  await callTenant(choice().tenant, ["quota"], { method: "PUT", body });
  form.reset();
  quotaPanel.refresh();
});

export const usagePanels = [usagePanel, quotaPanel];
