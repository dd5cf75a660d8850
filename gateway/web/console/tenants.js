// Finding a tenant, and the chosen one's status.
import { byId, setText } from "../common/page.js";
import { callInTurn, callTenant } from "./api.js";
import { choice, chooseByDefault, chooser } from "./choice.js";
import { count, definitions, showIds, size, when } from "./draw.js";
import { Panel } from "./panel.js";

const TENANTS_READ = 100_000;
const TENANTS_SHOWN = 12;

// Listing tenants costs Redis a scan of its keys, so it is done seldom, and when the search field gets the focus.
const tenantsPanel = new Panel("tenants", {
  every: 30_000,
  question: () => [],
  load: () => callInTurn(["tenants"], { query: { limit: TENANTS_READ } }),
  empty: ({ tenants }) => tenants.length === 0 && "There is no tenant yet.",
  show({ tenants, next, stale = [] }) {
    if (tenants.length === 1) chooseByDefault("tenant", tenants[0]);
    showMatches(tenants, byId("tenant-list"), byId("more-tenants"));
    setText(byId("unlisted-tenants"), next ? `Only the first ${count(TENANTS_READ)} are searched. For another, type all of its id and press Enter.` : "");
    byId("stale-tenants").hidden = stale.length === 0;
    showMatches(stale, byId("stale-list"), byId("more-stale"));
  },
});

/** Shows the first of the tenants that start with what is typed. After a restart of Redis, thousands may be stale. */
function showMatches(tenants, list, note) {
  const typed = byId("find-tenant").elements.search.value;
  const matches = tenants.filter((tenant) => tenant.startsWith(typed));
  showIds(list, matches.slice(0, TENANTS_SHOWN), (tenant) => chooser("tenant", tenant));
  const rest = matches.length - TENANTS_SHOWN;
  setText(note, rest > 0 ? `and ${count(rest)} more` : matches.length === 0 ? "No tenant's id starts like that." : "");
}

byId("find-tenant").oninput = () => tenantsPanel.redraw();
byId("find-tenant").elements.search.onfocus = () => tenantsPanel.refresh();

/** A line for a shell, in which any id is one argument and never an option. */
function command(words, tenant) {
  return `gateway acl ${words} ${/^\w[\w.-]*$/.test(tenant) ? tenant : `-- '${tenant.replaceAll("'", "'\\''")}'`}`;
}

const statusPanel = new Panel("status", {
  question: () => choice().tenant && [choice().tenant],
  load: (tenant) => callTenant(tenant, ["status"]),
  empty: ({ users, teams, published, stale }) =>
    !(users || teams || published || stale) && "This tenant is empty: it has no users, teams or messages. Is its id right?",
  show(status, tenant) {
    byId("stale").hidden = !status.stale;
    setText(byId("sync-command"), command("sync --members members.csv --grants grants.csv --direct direct.csv", tenant));
    setText(byId("trust-command"), command("trust", tenant));
    const terms = {
      Users: count(status.users),
      Online: count(status.online),
      Groups: count(status.groups),
      Teams: count(status.teams),
      "Durable messages": count(status.published),
      "Log size": size(status.log_bytes),
      "Last sync": when(status.last_sync),
      "Last reset": when(status.last_reset),
    };
    byId("figures").replaceChildren(...definitions(terms));
  },
});

export const tenantPanels = [tenantsPanel, statusPanel];
