// One user's window on the chat, with a socket of its own.
import { Client } from "../client/client.js";
import { byId, element, onSubmit, showProblem } from "../common/page.js";
import { call, callTenant, changeAccess, muteFlag } from "./backend.js";

const TYPING_EVERY_MS = 1500;
const TYPING_SHOWN_MS = 3000;
const LINES_KEPT = 200;

function chip(label, properties) {
  return element("label", { className: "chip" }, element("input", properties), label);
}

export class Pane {
  root = byId("user").content.firstElementChild.cloneNode(true);
  #user;
  #demo;
  #client;
  #team = "general";
  #access = { members: {}, grants: {}, muted: {} };
  #typists = new Map();
  #typedAt = 0;
  #settle;

  /** `settle` takes a change of access that is under way, and calls `showAccess` afterwards. */
  constructor(user, demo, settle) {
    [this.#user, this.#demo, this.#settle] = [user, demo, settle];
    this.root.ariaLabel = this.#part("h2").textContent = user;
    this.#part(".avatar").textContent = user[0].toUpperCase();
    this.#part(".switch input").onchange = ({ target }) => (target.checked ? this.#connect() : this.#client.close());

    for (const group of demo.groups) {
      const onchange = ({ target }) => settle(changeAccess({ op: target.checked ? "join" : "leave", group, users: [user] }));
      this.#part(".groups").append(chip(group, { type: "checkbox", value: group, onchange }));
    }
    this.#part(".mute input").onchange = ({ target }) =>
      settle(callTenant(target.checked ? "PUT" : "DELETE", `flags/${muteFlag(this.#team)}`, { users: [user] }));

    const form = this.#part("form");
    form.elements.text.oninput = () => this.#typed();
    onSubmit(form, ({ text }) => this.#send(text));
    new ResizeObserver(() => this.#scrollToEnd()).observe(this.#part(".timeline"));
    this.#connect();
  }

  showAccess(access) {
    this.#access = access;
    for (const box of this.root.querySelectorAll(".groups input")) {
      box.checked = access.members[box.value]?.includes(this.#user);
    }
    this.#showTeam();
  }

  #part(selector) {
    return this.root.querySelector(selector);
  }

  #connect() {
    const client = (this.#client = new Client(this.#demo.socket, {
      token: async () => (await call("POST", `v1/demo/tokens/${this.#user}`)).token,
      cursor: this.#client?.cursor ?? this.#demo.cursor,
    }));
    client.on("message", (message) => this.#addMessage("backend", "backend", message));
    client.on("user_message", (message) => {
      this.#stopTyping(message.from);
      this.#addMessage(message.from === this.#user ? "own" : "other", message.from, message);
    });
    client.on("welcome", ({ teams }) => this.#gained(teams));
    client.on("access", ({ granted, revoked }) => {
      for (const team of granted) this.#addNote("good", `Gained access to #${team}`);
      for (const team of revoked) this.#addNote("bad", `Lost access to #${team}`);
      this.#gained(granted);
      this.#settle(); // it may have come from the command line
    });
    client.on("presence", () => this.#showPresence());
    client.on("typing", ({ from, team }) => this.#startTyping(from, team));
    client.on("gap", () => this.#addNote("quiet", "Some earlier messages are no longer available"));
    client.on("state", ({ state }) => {
      this.#part(".state").textContent = { open: "online", connecting: "connecting…", closed: "offline" }[state];
      this.#part(".switch input").checked = state !== "closed";
      this.root.classList.toggle("away", state !== "open");
      this.#showTeam();
    });
  }

  #gained(teams) {
    // A watch fails only if access or the link has gone again, which other events show.
    for (const team of teams) this.#client.watch(team).then(() => this.#showPresence(), () => {});
    const place = (team) => this.#demo.teams.indexOf(team) >>> 0;
    const readable = [...this.#client.teams].sort((one, other) => place(one) - place(other));
    if (!readable.includes(this.#team)) this.#team = readable[0];
    const tab = (team) => {
      const onchange = () => {
        this.#team = team;
        this.#showTeam();
      };
      return chip(`#${team}`, { type: "radio", name: `team-${this.#user}`, checked: team === this.#team, onchange });
    };
    this.#part(".teams").replaceChildren(...readable.map(tab));
    this.#showTeam();
  }

  #showTeam() {
    const team = this.#team;
    const { members, grants, muted } = this.#access;
    const writes = Object.keys(members).some((group) => members[group].includes(this.#user) && grants[group]?.[team]);
    const form = this.#part("form");
    for (const control of form.elements) control.disabled = !writes || this.#client.state === "closed";
    form.elements.text.placeholder = !team ? "No teams" : writes ? `Message #${team}` : `#${team} is read-only`;
    this.#part(".mute input").checked = muted[team]?.includes(this.#user);
    this.#part(".mute input").disabled = !this.#demo.teams.includes(team);
    this.#showPresence();
  }

  #showPresence() {
    const online = this.#team && this.#client.state === "open" ? this.#client.online(this.#team).sort() : [];
    this.#part(".presence").replaceChildren(...online.map((user) => element("span", {}, user)));
  }

  async #send(input) {
    const text = input.value;
    input.value = "";
    this.#typedAt = 0;
    await this.#client.send({ text }, { teams: [this.#team] }).catch((error) => {
      input.value ||= text;
      showProblem(error);
    });
  }

  #typed() {
    if (Date.now() - this.#typedAt < TYPING_EVERY_MS) return;
    this.#typedAt = Date.now();
    this.#client.typing(this.#team);
  }

  #startTyping(user, team) {
    this.#stopTyping(user);
    this.#typists.set(user, { team, timer: setTimeout(() => this.#stopTyping(user), TYPING_SHOWN_MS) });
    this.#showTyping();
  }

  #stopTyping(user) {
    clearTimeout(this.#typists.get(user)?.timer);
    this.#typists.delete(user);
    this.#showTyping();
  }

  #showTyping() {
    const notices = [...this.#typists].map(([user, { team }]) => `${user} is typing in #${team}…`);
    this.#part(".typing").textContent = notices.join(" ");
  }

  #addMessage(className, sender, { team, data }) {
    const text = typeof data?.text === "string" ? data.text : JSON.stringify(data);
    const heading = element("small", {}, `${sender} · ${team ? `#${team}` : "direct"}`);
    this.#add(element("li", { className }, heading, element("p", {}, text)));
  }

  #addNote(tone, text) {
    this.#add(element("li", { className: `note ${tone}` }, text));
  }

  #add(line) {
    const timeline = this.#part(".timeline");
    timeline.append(line);
    if (timeline.childElementCount > LINES_KEPT) timeline.firstElementChild.remove();
    requestAnimationFrame(() => this.#scrollToEnd());
  }

  #scrollToEnd() {
    this.#part(".timeline").scrollTop = this.#part(".timeline").scrollHeight;
  }
}
