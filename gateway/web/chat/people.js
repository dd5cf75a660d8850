// Who is online in a user's open team, who has it open too, and where they point.
import { element, showKeyed } from "../common/page.js";

// A watch or an entry fails only if access or the link has gone, which the team's view shows.
const ignore = () => {};

/** Returns the function that sets the team to follow, or none. `onChoose` is called with a user whose name is clicked. */
export function followPeople(root, client, onChoose) {
  let watched;
  const board = root.querySelector(".board");
  const point = (state) => watched && client.enter(watched, state).then(show, ignore);
  board.onpointerleave = () => point(null);
  board.onpointermove = ({ clientX, clientY }) => {
    const { left, top, width, height } = board.getBoundingClientRect();
    point({ x: (clientX - left) / width, y: (clientY - top) / height });
  };

  const name = (user) =>
    user === client.user ? element("span", {}, user) : element("button", { onclick: () => onChoose(user), ariaLabel: `Message ${user} directly` }, user);
  function show() {
    const [online, here] = watched ? [client.online(watched), client.here(watched)] : [[], []];
    showKeyed(root.querySelector(".presence"), online.sort(), name, (node, user) => {
      node.title = node.classList.toggle("here", here.some((entry) => entry.user === user)) ? "Has this team open" : "Online";
    });
    // A state is whatever another client has sent.
    const pointing = here.filter(({ tab, state }) => tab !== client.tab && [state?.x, state?.y].every(Number.isFinite));
    const pointers = new Map(pointing.map((entry) => [`${entry.user} ${entry.tab}`, entry]));
    showKeyed(root.querySelector(".pointers"), pointers.keys(), (key) => element("span", {}, pointers.get(key).user), ({ style }, key) => {
      const [left, top] = [pointers.get(key).state.x, pointers.get(key).state.y].map((share) => `${100 * share}%`);
      Object.assign(style, { left, top, translate: `-${left} -${top}` }); // so that a label at an edge stays inside
    });
  }
  for (const kind of ["presence", "here"]) client.on(kind, show);

  return (team) => {
    if (team === watched) return;
    if (watched) for (const undo of [client.unwatch, client.exit]) undo(watched);
    watched = team;
    if (team) client.watch(team).then(show, ignore);
    point(null);
    show();
  };
}
