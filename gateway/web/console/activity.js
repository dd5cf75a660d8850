// A tenant's actives, retention and busiest teams.
import { byId, element } from "../common/page.js";
import { callTenant } from "./api.js";
import { choice } from "./choice.js";
import { count, dayName, dayPlot, id, row, withShare } from "./draw.js";
import { Panel } from "./panel.js";

const PERIODS = ["daily", "weekly", "monthly"];
const COHORTS = 10;

export const activityPanel = new Panel("activity", {
  every: 30_000,
  question: () => choice().tenant && [choice().tenant],
  load: (tenant) => callTenant(tenant, ["stats"]),
  empty: ({ actives, busiest_teams }) =>
    busiest_teams.length === 0 && actives.every(({ monthly }) => monthly === 0) && "There is no activity in the last 30 days.",
  show: showActivity,
});

function showActivity({ actives, retention, churn, busiest_teams }) {
  showActives(actives);
  showRetention(retention.filter(({ size }) => size > 0).slice(-COHORTS));
  byId("churn").textContent = churn
    .filter(({ before }) => before > 0)
    .map(({ days, before, lost }) => `${days}-day churn: ${count(lost)} of ${count(before)}.`)
    .join(" ");
  const rows = busiest_teams.map(({ team, messages, senders_estimate }) => {
    const bar = withShare(element("div", { className: "bar" }), messages / busiest_teams[0].messages);
    return row(element("div", {}, id(team), bar), count(messages), count(senders_estimate));
  });
  byId("busiest").replaceChildren(...rows);
}

function showActives(actives) {
  const today = actives.at(-1);
  const legend = PERIODS.map((period, position) =>
    element("span", { className: `series-${position}` }, `${count(today[period])} ${period}`),
  );
  byId("actives-legend").replaceChildren(...legend);
  byId("actives").replaceChildren(...dayPlot("Active users by UTC day", actives, PERIODS));
}

function showRetention(cohorts) {
  byId("no-cohorts").hidden = cohorts.length > 0;
  if (cohorts.length === 0) return byId("retention").replaceChildren();
  const heads = ["Day", "Users", ...cohorts[0].retained.slice(1).map((_, position) => `+${position + 1}`)];
  const rows = cohorts.map(({ day, size, retained }) => {
    const cell = (users) =>
      withShare(element("td", { className: "share", title: count(users) }, Math.round((100 * users) / size)), users / size);
    const line = row(dayName(day), count(size));
    line.append(...retained.slice(1).map(cell));
    return line;
  });
  byId("retention").replaceChildren(
    element("thead", {}, element("tr", {}, ...heads.map((head) => element("th", {}, head)))),
    element("tbody", {}, ...rows),
  );
}
