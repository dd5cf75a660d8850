// Numbers, ids, tables and plots.
import { element, showKeyed } from "../common/page.js";

const moment = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

export const count = new Intl.NumberFormat().format;
export const rounded = new Intl.NumberFormat(undefined, { maximumFractionDigits: 1, notation: "compact" }).format;
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const size = (bytes) => {
  const power = Math.min(4, Math.floor(Math.log(bytes || 1) / Math.log(1024)));
  return `${count(Number((bytes / 1024 ** power).toFixed(1)))} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
};
export const when = (seconds) => (seconds ? moment.format(seconds * 1000) : "never");
export const dayName = (day) => new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
export const sorted = (ids) => ids.toSorted(new Intl.Collator(undefined, { numeric: true }).compare);

/** Keeps the spaces of an id, which tell it from others. */
export const id = (text) => element("span", { className: "id" }, text);

/** The gateway's sentences put commands between backticks. Those in an id stay as they are. */
export function showSentence(node, text) {
  const parts = text.split(/`((?:gateway )?acl [^`]+)`/);
  if (node.textContent === parts.join("")) return;
  node.replaceChildren(...parts.map((part, position) => (position % 2 ? element("code", {}, part) : part)).filter(Boolean));
}

export function showIds(list, ids, draw = id) {
  showKeyed(list, ids, (text) => element("li", {}, draw(text)));
}

export const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));

export function definitions(terms) {
  return Object.entries(terms).map(([term, value]) => element("div", {}, element("dt", {}, term), element("dd", {}, value)));
}

/** Sets `--share`, which the style sheet turns into a width or a shade. */
export function withShare(node, share) {
  node.style.setProperty("--share", `${100 * share}%`);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Lines from zero up to the highest value, on an axis of `slots` points that they fill from the right. */
export function plot(label, lines, slots) {
  const top = Math.max(...lines.flat()) || 1;
  const drawn = lines.map((values, position) => {
    const first = slots - values.length;
    const points = values.map((value, step) => `${first + step},${1 - value / top}`).join(" ");
    const area = shape("polygon", { points: `${first},1 ${points} ${slots - 1},1` });
    return shape("g", { class: `series-${position}` }, area, shape("polyline", { points }));
  });
  const frame = { viewBox: `0 0 ${slots - 1} 1`, preserveAspectRatio: "none" };
  return shape("svg", { class: "plot", role: "img", "aria-label": label, ...frame }, ...drawn);
}

/** A line for each of these fields of `days`, with the highest value above and the first and last day below. */
export function dayPlot(label, days, fields, format = count) {
  const lines = fields.map((field) => days.map((day) => day[field]));
  const ends = [days[0], days.at(-1)].map(({ day }) => element("span", {}, dayName(day)));
  return [
    element("p", { className: "quiet" }, format(Math.max(...lines.flat()) || 1)),
    plot(label, lines, days.length),
    element("p", { className: "row quiet" }, ...ends),
  ];
}
