// Finding a user, what the chosen one has, and why they can or cannot read the chosen team.
import { byId, element, setText, showKeyed, TRANSPORTS } from "../common/page.js";
import { callTenant, readPages } from "./api.js";
import { choice, chooser } from "./choice.js";
import { count, counted, showIds, showSentence, when } from "./draw.js";
import { Panel } from "./panel.js";

const USERS_SHOWN = 20;
const GROUPS_EXPLAINED = 100;

const chosenUser = () => choice().tenant && choice().user && [choice().tenant, choice().user];

const listPanel = new Panel("users", {
  every: 10_000,
  question: () => choice().tenant && [choice().tenant, byId("find-user").elements.search.value],
  load: (tenant, prefix) => readPages(tenant, ["users"], "users", USERS_SHOWN, { prefix, limit: USERS_SHOWN }),
  empty: ({ users }, _, prefix) => users.length === 0 && (prefix ? "No user's id starts like that." : "There is no user yet."),
  show({ users, next }) {
    showIds(byId("user-list"), users.toSorted().slice(0, USERS_SHOWN), (user) => chooser("user", user));
    byId("more-users").hidden = !next && users.length <= USERS_SHOWN;
  },
});

const userPanel = new Panel("user", {
  question: chosenUser,
  load: (tenant, user) => callTenant(tenant, ["users", user]),
  empty: ({ known }) => !known && "This tenant has no such user.",
  show({ groups, teams, writable, more_teams }) {
    showIds(byId("user-groups"), groups);
    const writes = new Set(writable);
    const item = (team) => element("li", {}, chooser("team", team), element("small"));
    showKeyed(byId("user-teams"), teams, item, ({ lastChild }, team) => setText(lastChild, writes.has(team) ? " · writes" : ""));
    byId("more-user-teams").hidden = !more_teams;
  },
});

const socketsPanel = new Panel("sockets", {
  question: chosenUser,
  async load(tenant, user) {
    const [info, found] = await Promise.all([callTenant(tenant, ["users", user]), callTenant(tenant, ["users", user, "sockets"])]);
    return { info, ...found };
  },
  empty: ({ info, sockets, unanswered }) =>
    sockets.length + unanswered === 0 && (info.known ? "This user is offline." : "This tenant has no such user."),
  show({ info, sockets, unanswered }) {
    const missing = `${counted(unanswered, "node")} did not answer, so this user may have sockets that are not listed.`;
    setText(byId("unanswered"), unanswered > 0 ? missing : "");
    // A socket has no id, so its line is kept by its position.
    const line = () => element("li", { className: "id" }, element("span"), element("small"));
    showKeyed(byId("socket-list"), [...sockets.keys()], line, (item, position) => showSocket(item, sockets[position], info));
  },
});

function showSocket({ children: [title, details] }, { transport, tab, since, host, pid, filter }, info) {
  setText(title, `${TRANSPORTS[transport]}, ${tab === null ? "no tab id" : `tab ${tab}`}`);
  setText(details, `On ${host}, process ${pid}, since ${when(since)}. Subscribes to ${describeFilter(filter, info)}.`);
}

function describeFilter(filter, { teams, more_teams }) {
  if (!filter) return "all the user's teams";
  const named = filter.teams.map((team) => (more_teams || teams.includes(team) ? team : `${team} (no access)`));
  const names = [...named, ...filter.prefixes.map((prefix) => `${prefix}…`)];
  if (names.length === 0) return "no team";
  return `${names.join(", ")}${filter.more > 0 ? ` and ${count(filter.more)} more` : ""}`;
}

const explainPanel = new Panel("explain", {
  question() {
    const { tenant, user, team } = choice();
    return tenant && user && team && [tenant, user, team];
  },
  load: (tenant, user, team) => callTenant(tenant, ["users", user, "teams", team]),
  show({ read, reason, granted_to }) {
    showSentence(byId("reason"), reason);
    byId("reason").className = `id ${read ? "good" : "bad"}`;
    showIds(byId("granted-to"), granted_to);
    setText(byId("more-granted"), granted_to.length < GROUPS_EXPLAINED ? "" : `Only the first ${GROUPS_EXPLAINED} are listed.`);
  },
});

export const userPanels = [listPanel, userPanel, socketsPanel, explainPanel];
