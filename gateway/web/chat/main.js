import { byId, element, onSubmit, showProblem } from "../common/page.js";
import { call, callTenant, changeAccess, muteFlag } from "./backend.js";
import { Pane } from "./pane.js";

const demo = await call("GET", "v1/demo");
const panes = demo.users.map((user) => new Pane(user, demo, settle));
const grants = [];
let unsettled = 0;
let changes = 0;

/** Shows access as Redis has it once every change has ended, so that a switch neither lies nor jumps back. */
async function settle(change) {
  changes++;
  unsettled++;
  await change?.catch(showProblem);
  if (--unsettled > 0) return;
  const before = changes;
  const access = await call("GET", "v1/demo/access").catch(showProblem);
  if (!access || before !== changes) return;
  for (const pane of panes) pane.showAccess(access);
  for (const { group, team, select } of grants) {
    const writes = access.grants[group]?.[team];
    select.value = writes === undefined ? "none" : writes ? "write" : "read";
  }
}

function grantCell(group, team) {
  const options = ["none", "read", "write"].map((level) => new Option(level === "none" ? "–" : level, level));
  const select = element("select", { ariaLabel: `${group} in ${team}` }, ...options);
  select.onchange = () => {
    const change = select.value === "none" ? { op: "revoke" } : { op: "grant", write: select.value === "write" };
    settle(changeAccess({ ...change, group, teams: [team] }));
  };
  grants.push({ group, team, select });
  return element("td", {}, select);
}

const heads = demo.teams.map((team) => element("th", { scope: "col" }, `#${team}`));
const rows = demo.groups.map((group) =>
  element("tr", {}, element("th", { scope: "row" }, group), ...demo.teams.map((team) => grantCell(group, team))),
);
byId("grants").append(element("thead", {}, element("tr", {}, element("td"), ...heads)), element("tbody", {}, ...rows));
byId("users").append(...panes.map((pane) => pane.root));
byId("console").href = demo.console;
byId("announce").elements.team.append(...demo.teams.map((team) => new Option(`#${team}`, team)));

onSubmit(byId("announce"), async ({ team, text }) => {
  const message = { teams: [team.value], unless: [`flag:${muteFlag(team.value)}`], data: { text: text.value } };
  await callTenant("POST", "messages", message);
  byId("published").textContent = JSON.stringify(message);
});

settle();
