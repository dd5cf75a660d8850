// A tenant's newest durable messages, and why the chosen one did or did not reach the chosen user.
import { byId, element, setText, showKeyed } from "../common/page.js";
import { callTenant } from "./api.js";
import { choice, chooser } from "./choice.js";
import { count, id, row } from "./draw.js";
import { Panel } from "./panel.js";

const MESSAGES_SHOWN = 20;
const NAMES_SHOWN = 3;
const CHARACTERS_SHOWN = 200;
const OUTCOMES = { not_found: "Not known", retracted: "Withdrawn", no_access: "No access", excluded: "Excluded", entitled: "Entitled" };

const time = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

function some(label, names) {
  const more = names.length > NAMES_SHOWN ? ` and ${count(names.length - NAMES_SHOWN)} more` : "";
  return names.length > 0 && `${label} ${names.slice(0, NAMES_SHOWN).join(", ")}${more}`;
}

function describeTargets({ teams, users, all, exclude, only, unless, tab }) {
  const parts = [all && "all", some("team", teams), some("user", users), some("except", exclude), some("only", only), some("unless", unless)];
  return [...parts, tab !== null && `tab ${tab}`].filter(Boolean).join("; ") || "nobody";
}

function messageRow(message) {
  const characters = [...(message.truncated ? "(dropped from the log)" : JSON.stringify(message.data))];
  const data = characters.slice(0, CHARACTERS_SHOWN).join("") + (characters.length > CHARACTERS_SHOWN ? "…" : "");
  const origin = [message.sender !== null && `from ${message.sender}`, message.id !== null && `id ${message.id}`].filter(Boolean);
  const targets = element("div", {}, id(describeTargets(message)), element("small", { className: "id" }, origin.join(", ")));
  return row(chooser("message", message.cursor, time.format(message.at * 1000)), targets, element("code", {}, data));
}

const logPanel = new Panel("messages", {
  every: 5000,
  question: () => choice().tenant && [choice().tenant, byId("only-team").checked && choice().team],
  load: (tenant, team) => callTenant(tenant, ["log"], { query: { limit: MESSAGES_SHOWN, ...(team && { team }) } }),
  empty: ({ messages }, _, team) => messages.length === 0 && `The log has no message${team ? " to this team" : ""}.`,
  show({ messages, next }) {
    const byCursor = new Map(messages.map((message) => [message.cursor, message]));
    showKeyed(byId("message-rows"), [...byCursor.keys()], (cursor) => messageRow(byCursor.get(cursor)));
    byId("more-messages").hidden = !next;
  },
});

const tracePanel = new Panel("trace", {
  every: 10_000,
  question() {
    const { tenant, user, message } = choice();
    return tenant && user && message && [tenant, user, message];
  },
  load: (tenant, user, cursor) => callTenant(tenant, ["trace"], { query: { user, cursor } }),
  show({ outcome, reason }) {
    setText(byId("outcome"), OUTCOMES[outcome]);
    byId("outcome").className = outcome === "entitled" ? "good" : "bad";
    setText(byId("trace-reason"), reason);
  },
});

byId("only-team").form.onsubmit = (event) => event.preventDefault();

export const messagePanels = [logPanel, tracePanel];
