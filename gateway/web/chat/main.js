// The demo's switches, which change groups, grants and flags. The chat itself is in pane.js.
import { byId, element, onSubmit, setText } from "../common/page.js";
import { Source } from "../common/source.js";
import { accessCall, call, showUnsaved } from "./backend.js";
import { chip, Pane } from "./pane.js";

const REFRESH_MS = 1000;

/** Each control, with the function that shows what the backend has for it. */
const controls = new Map();
let lastChange = Promise.resolve();

// Groups, grants and flags may also change in another tab or on the command line, so they are read every second.
const company = new Source(REFRESH_MS, () => {
  const { state, text } = company.status;
  byId("backend").className = state === "failed" ? "card bad" : "quiet";
  setText(byId("backend"), state === "failed" ? `Groups and grants cannot be read from the demo's backend. ${text}` : text);
  if (company.data && controls.size === 0) build(company.data);
  showControls();
});
company.follow(() => call("GET", "demo"));

function showControls() {
  for (const [control, show] of controls) if (!control.ariaBusy) show(company.data);
}

/** `change` gives the backend's call. The control keeps the user's choice only until that ends, so a failure does not look saved. */
function bind(control, show, change) {
  controls.set(control, show);
  control.onchange = async () => {
    control.ariaBusy = "true";
    const request = change();
    const saving = (control.saving = lastChange = lastChange.then(() => call(...request)).catch(showUnsaved));
    await saving;
    await company.refresh();
    if (control.saving === saving) control.ariaBusy = null;
  };
}

function build({ users, groups, teams, public_team, console }) {
  for (const user of users) addUser(user, company.data);
  const heads = teams.map((team) => element("th", { scope: "col" }, `#${team}`));
  const row = (group) => element("tr", {}, element("th", { scope: "row" }, group), ...teams.map((team) => grantCell(group, team)));
  byId("grants").append(element("thead", {}, element("tr", {}, element("td"), ...heads)), element("tbody", {}, ...groups.map(row)));
  byId("announce").elements.team.append(...teams.map((team) => new Option(`#${team}`, team)), new Option("public page", public_team));
  Object.assign(byId("console"), { href: console, hidden: false });
  byId("controls").hidden = false;
}

function addUser(user, { socket, users, groups, teams }) {
  const root = byId("users").appendChild(byId("user").content.firstElementChild.cloneNode(true));
  // The last user stands for someone behind a proxy that lets no WebSocket through.
  const pane = new Pane(root, user, teams, socket, user === users.at(-1) ? ["sse", "websocket"] : undefined);
  for (const group of groups) {
    const box = root.querySelector(".groups").appendChild(chip(group, { type: "checkbox" })).control;
    const show = ({ members }) => (box.checked = members[group]?.includes(user));
    bind(box, show, () => accessCall({ op: box.checked ? "join" : "leave", group, users: [user] }));
  }
  const mute = root.querySelector(".mute input");
  const show = ({ muted }) => {
    mute.parentNode.hidden = !teams.includes(pane.team);
    mute.checked = teams.includes(pane.team) && muted[pane.team].includes(user);
  };
  bind(mute, show, () => [mute.checked ? "PUT" : "DELETE", `tenants/acme/flags/muted-${pane.team}`, { users: [user] }]);
  root.querySelector(".teams").onchange = showControls;
}

function grantCell(group, team) {
  const options = ["none", "read", "write"].map((level) => new Option(level === "none" ? "–" : level, level));
  const select = element("select", { ariaLabel: `${group} in ${team}` }, ...options);
  const show = ({ grants }) => {
    const level = { undefined: "none", false: "read", true: "write" }[grants[group]?.[team]];
    if (select.value !== level) select.value = level;
  };
  const change = () => (select.value === "none" ? { op: "revoke" } : { op: "grant", write: select.value === "write" });
  bind(select, show, () => accessCall({ ...change(), group, teams: [team] }));
  return element("td", {}, select);
}

// A notice keeps its id until it is published or edited, so publishing again after a failure cannot post it twice.
let noticeId = crypto.randomUUID();
byId("announce").oninput = () => (noticeId = crypto.randomUUID());

onSubmit(byId("announce"), async ({ team, text }) => {
  const notice = { team: team.value, id: noticeId, text: text.value };
  if (notice.text.trim()) await call("POST", "demo/notices", notice).then(() => text.value === notice.text && (text.value = ""), showUnsaved);
});
