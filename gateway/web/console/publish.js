// The test message. It is published only after a look at who would get it.
import { byId, element, onSubmit, setText, showKeyed } from "../common/page.js";
import { callTenant } from "./api.js";
import { choice } from "./choice.js";
import { count, id, showSentence, sorted } from "./draw.js";
import { Panel } from "./panel.js";

const RECIPIENTS_SHOWN = 50;
/** Only the nodes know a socket's subscriptions, and they are asked for one user at a time. */
const USERS_ASKED = 10;

const form = byId("publish");
let shownTenant;
/** What the form was last submitted with, until it is edited or published. */
let draft;

function setDraft(next) {
  draft = next;
  preview.update(true);
}

function say(text, tone) {
  byId("publish-answer").className = `id ${tone}`;
  showSentence(byId("publish-answer"), text);
}

const mayHear = (team, { filter }) =>
  !filter || filter.more > 0 || filter.teams.includes(team) || filter.prefixes.some((prefix) => team.startsWith(prefix));

/** Gives `online` and `offline`. If it could tell, it moves those who do not subscribe from `online` to `unsubscribed`. */
async function findRecipients(tenant, kind, target) {
  // A message may name anyone, so the API counts a mistyped user as an offline recipient.
  if (kind === "users" && !(await callTenant(tenant, ["users", target])).known) return { online: [], offline: [] };
  const { online, offline } = await callTenant(tenant, ["recipients"], { body: JSON.stringify({ [kind]: [target] }) });
  if (kind === "users") return { online, offline, unsubscribed: [] };
  if (online.length > USERS_ASKED) return { online, offline };
  const answers = await Promise.all(online.map((user) => callTenant(tenant, ["users", user, "sockets"])));
  const hears = answers.map(({ sockets, unanswered }) => unanswered > 0 || sockets.some((socket) => mayHear(target, socket)));
  return { online: online.filter((_, at) => hears[at]), offline, unsubscribed: online.filter((_, at) => !hears[at]) };
}

const preview = new Panel("test-message", {
  every: 5000,
  question: () => draft && [shownTenant, draft.kind, draft.target],
  load: findRecipients,
  empty: ({ online, offline, unsubscribed = [] }) =>
    online.length + offline.length + unsubscribed.length === 0 && "Nobody would get it. Check the tenant and the id.",
  show({ online, offline, unsubscribed }) {
    const notes = new Map();
    for (const [users, note] of [[online, ""], [unsubscribed ?? [], " · not subscribed"], [offline, " · offline"]]) {
      for (const user of sorted(users.slice(0, RECIPIENTS_SHOWN - notes.size))) notes.set(user, note);
    }
    const isCut = online.length + offline.length + (unsubscribed?.length ?? 0) > notes.size;
    const sentences = [
      `It would go to ${count(online.length)} online and ${count(offline.length)} offline.`,
      !unsubscribed && "A socket that subscribes only to other teams does not get it.",
      isCut && `${RECIPIENTS_SHOWN} of them are listed.`,
    ];
    setText(byId("preview"), sentences.filter(Boolean).join(" "));
    const item = (user) => element("li", {}, id(user), element("small"));
    showKeyed(byId("recipients"), [...notes.keys()], item, ({ lastChild }, user) => setText(lastChild, notes.get(user)));
  },
});

form.oninput = () => setDraft(undefined);

onSubmit(form, ({ data, kind, target }) => {
  setDraft(undefined);
  try {
    JSON.parse(data.value); // alone, so that it cannot add fields; what is sent is the text as typed
  } catch (error) {
    return say(`The data is not JSON. ${error.message}`, "bad");
  }
  say("", "quiet");
  // With an id, publishing again after a failure cannot send it twice.
  const messageId = `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  const body = `{"${kind.value}":[${JSON.stringify(target.value)}],"id":"${messageId}","data":${data.value}}`;
  setDraft({ kind: kind.value, target: target.value, body });
});

// The outcome names its target and tenant, because it is shown even if the form has moved on.
onSubmit(byId("confirm"), async () => {
  const [sent, where] = [draft, `to ${draft.target} in ${shownTenant}`];
  say(`Publishing ${where}…`, "quiet");
  try {
    const { cursor } = await callTenant(shownTenant, ["messages"], { body: sent.body });
    say(`Published ${where}, at cursor ${cursor}.`, "good");
    if (sent !== draft) return;
    setDraft(undefined);
    form.querySelector("button").focus();
  } catch (error) {
    say(`The message ${where} ${error.status < 500 ? "was refused" : "may not have been published"}. ${error.message}`, "bad");
  }
});

export const testPublish = {
  update(isUnlocked) {
    const chosen = isUnlocked ? choice().tenant : undefined;
    if (chosen !== shownTenant) {
      [shownTenant, draft] = [chosen, undefined];
      if (!isUnlocked || !byId("confirm").ariaBusy) say("", "quiet");
    }
    preview.update(isUnlocked);
  },
};
