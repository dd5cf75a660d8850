// The chosen tenant: its status, its teams and who is online, and the two forms.
import { byId, element, onSubmit, showProblem } from "../common/page.js";
import { showActivity } from "./activity.js";
import { call, poll } from "./api.js";
import { count, definitions, rounded, row } from "./draw.js";

const REFRESH_MS = 2000;
const STATS_REFRESH_MS = 30_000;
const TEAMS_PER_PAGE = 50;
const ONLINE_SHOWN = 200;

/** What is being looked at. It is replaced at each change, so that a late answer for an earlier one is dropped. */
let view;
let shownTeams;

const callTenant = (path, options) => call(["tenants", view.tenant, ...path], options);
const moment = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const when = (seconds) => (seconds ? moment.format(seconds * 1000) : "never");
const listed = (ids) => ids.join(", ") || "none";

export async function openTenant(tenant) {
  byId("details").hidden = true;
  for (const form of [byId("explain"), byId("publish")]) form.reset();
  byId("facts").replaceChildren();
  await Promise.all([look({ tenant, pages: [] }), refreshStats()]);
}

function look(next) {
  view = next;
  return refresh();
}

async function refresh() {
  const asked = view;
  if (!asked) return;
  try {
    const query = { limit: TEAMS_PER_PAGE, ...(asked.pages.length > 0 && { after: asked.pages.at(-1) }) };
    const [status, page] = await Promise.all([callTenant(["status"]), callTenant(["teams"], { query })]);
    const team = asked.team ?? page.teams[0]?.team;
    const online = team && (await callTenant(["teams", team, "online"], { query: { limit: ONLINE_SHOWN } }).catch(showProblem));
    if (asked !== view) return;
    showStatus(status);
    showTeams(page, team);
    showOnline(team, online);
    byId("details").hidden = false;
  } catch (error) {
    showProblem(error);
  }
}

async function refreshStats() {
  const tenant = view?.tenant;
  const stats = tenant && (await callTenant(["stats"]).catch(showProblem));
  if (stats && tenant === view.tenant) showActivity(stats);
}

function showStatus(status) {
  byId("stale").hidden = !status.stale;
  const terms = {
    Users: count(status.users),
    Online: count(status.online),
    Groups: count(status.groups),
    Teams: count(status.teams),
    "Durable messages": count(status.published),
    "Log size": `${rounded(status.log_bytes / 1024)} KiB`,
    "Last sync": when(status.last_sync),
    "Last reset": when(status.last_reset),
  };
  byId("status").replaceChildren(...definitions(terms));
}

function showTeams({ teams, next }, chosen) {
  byId("paging").hidden = !next && view.pages.length === 0;
  const turnTo = (pages) => () => look({ tenant: view.tenant, pages });
  Object.assign(byId("earlier-teams"), { disabled: view.pages.length === 0, onclick: turnTo(view.pages.slice(0, -1)) });
  Object.assign(byId("later-teams"), { disabled: !next, onclick: turnTo([...view.pages, next]) });

  // Drawing them again would take the keyboard's focus away.
  const content = JSON.stringify([teams, chosen]);
  if (content === shownTeams) return;
  shownTeams = content;
  const rows = teams.map(({ team, users, online }) => {
    const onclick = () => look({ ...view, team });
    return row(element("button", { onclick, ariaPressed: team === chosen }, team), count(users), count(online));
  });
  byId("teams").replaceChildren(...rows);
}

function showOnline(team, { users = [], next } = {}) {
  const title = next ? `The first ${users.length} online` : users.length > 0 ? "Online" : "Nobody is online";
  byId("online-title").textContent = team ? `${title} in ${team}` : "No team is granted to a group yet.";
  byId("online").replaceChildren(...users.map((user) => element("li", {}, user)));
}

export function startTenantView() {
  poll(REFRESH_MS, refresh);
  poll(STATS_REFRESH_MS, refreshStats);

  onSubmit(byId("explain"), async ({ user, team, answer }) => {
    const { read, reason, groups, granted_to } = await callTenant(["users", user.value, "teams", team.value]);
    Object.assign(answer, { value: reason, className: read ? "good" : "bad" });
    byId("facts").replaceChildren(...definitions({ "The user is in": listed(groups), "The team is granted to": listed(granted_to) }));
  });
  byId("explain").onreset = ({ target }) => (target.elements.answer.className = "quiet");

  onSubmit(byId("publish"), async ({ data, kind, target, answer }) => {
    answer.value = "";
    JSON.parse(data.value); // alone, so that it cannot add fields; what is sent is the text as typed
    const body = `{"${kind.value}":[${JSON.stringify(target.value)}],"data":${data.value}}`;
    answer.value = `Published at cursor ${(await callTenant(["messages"], { body })).cursor}.`;
  });
}
