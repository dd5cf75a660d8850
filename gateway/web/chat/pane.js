// One user's chat, and the pattern to copy: one client, an open room for each team, and one function that draws a view.
import { Client } from "../client/client.js";
import { element, onSubmit, setText, showKeyed, showProblem, TRANSPORTS } from "../common/page.js";
import { accessCall, call, callAs, showUnsaved } from "./backend.js";
import { followPeople } from "./people.js";
import { Timeline } from "./timeline.js";

const TYPING_EVERY_MS = 1500;
const LONGEST_MESSAGE = 2000;
const UNCONFIRMED = "The gateway did not confirm it.";

export const chip = (label, properties) => element("label", { className: "chip" }, element("input", properties), label);

export class Pane {
  /** The open team. Only the user changes it, so that a draft never moves to another. */
  team;
  #part;
  #field;
  #user;
  #firstTeams;
  #client;
  #rooms = new Map();
  #timeline;
  #followPeople;
  #unread = new Set();
  #drafts;
  /** Own messages that are not confirmed yet, each as `{team, id, text, problem, isRefused}`. */
  #unsent;
  #typedAt = 0;

  constructor(root, user, firstTeams, socket, transports) {
    const part = (selector) => root.querySelector(selector);
    [this.#part, this.#field, this.#user, this.#firstTeams] = [part, part("form input"), user, firstTeams];
    root.ariaLabel = part("h2").textContent = user;
    part(".avatar").textContent = user[0].toUpperCase();

    const token = async () => (await call("POST", `demo/tokens/${user}`)).token;
    const client = (this.#client = new Client(socket, { token, transports }));
    for (const kind of ["state", "access", "message", "user_message"]) client.on(kind, (event) => this.#notify(event));
    this.#followPeople = followPeople(root, client, (other) => this.#openDirect(other));
    this.#timeline = new Timeline(part(".timeline"), user, {
      Delete: ({ id }) => callAs(user, "DELETE", this.team, `messages/${encodeURIComponent(id)}`).catch(showUnsaved),
      Cancel: ({ key }) => client.cancel(this.team, key).catch(showProblem),
      Retry: ({ id, text }) => this.#send(text, id),
      Discard: ({ id }) => this.#setUnsent(id),
      Edit: ({ id, text }) => {
        this.#setDraft(`${text} ${this.#field.value}`.trim());
        this.#setUnsent(id);
        this.#field.focus();
      },
    });
    part(".switch input").onchange = ({ target }) => {
      if (client.state === "closed") location.reload();
      client[target.checked ? "resume" : "suspend"]();
      this.#show();
    };
    part(".ask").onclick = () => this.#obstacle() || callAs(user, "POST", this.team, "answers").catch(showProblem);
    this.#field.oninput = () => this.#typed();
    onSubmit(part("form"), () => this.#submit());

    const { team = firstTeams[0], drafts = [], unsent = [] } = JSON.parse(sessionStorage.getItem(user)) ?? {};
    [this.#drafts, this.#unsent] = [new Map(drafts), unsent.map((line) => ({ problem: UNCONFIRMED, ...line }))];
    const keep = () => sessionStorage.setItem(user, JSON.stringify({ team: this.team, drafts: [...this.#drafts], unsent: this.#unsent }));
    addEventListener("pagehide", keep);
    this.#open(team);
  }

  #open(team) {
    this.team = team;
    this.#field.value = this.#drafts.get(team) ?? "";
    this.#timeline.followEnd();
    this.#show();
  }

  #view(team = this.team) {
    if (!this.#rooms.has(team)) {
      const room = this.#client.open(team, { load: () => callAs(this.#user, "GET", team, "messages"), limit: 200 });
      this.#rooms.set(team, room);
      room.subscribe(() => team === this.team && this.#show());
    }
    return this.#rooms.get(team).view;
  }

  /** A direct message is a team that the backend gives to its two users. */
  #openDirect(other) {
    const users = [this.#user, other].sort();
    this.#open(`dm:${users.join(":")}`);
    this.#field.focus();
    call(...accessCall({ op: "add", team: this.team, users, write: true })).catch(showUnsaved);
  }

  #notify({ op, team, data, granted, revoked }) {
    const note = (text) => text && setText(this.#part(".note"), text);
    const list = (verb, teams) => teams.toSorted().map((changed) => `${verb} access to ${this.#label(changed)}.`);
    for (const heard of this.#client.teams) this.#view(heard); // so that a team has its messages when the user turns to it
    if (op === "access") note([...list("Lost", revoked), ...list("Gained", granted)].join(" "));
    else if (team) this.#unread.add(team);
    else if (op) note(`From the backend: ${data?.text ?? JSON.stringify(data)}`);
    this.#show();
  }

  #label(team) {
    const [kind, ...users] = team.split(":");
    const others = users.filter((user) => user !== this.#user);
    return kind === "dm" && users.length === 2 && others.length === 1 ? `@${others[0]}` : `#${team}`;
  }

  #show() {
    const [{ state, transport, teams }, view, online] = [this.#client, this.#view(), this.#part(".switch input")];
    online.checked &&= state !== "closed";
    setText(this.#part(".state"), !online.checked ? "offline" : transport ? `online by ${TRANSPORTS[transport]}` : "connecting…");

    this.#unread.delete(this.team);
    const shown = [...this.#firstTeams, ...[...teams].sort(), this.team].filter((team) => teams.has(team) || team === this.team);
    const tab = (team) => chip(this.#label(team), { type: "radio", name: `team-${this.#user}`, onchange: () => this.#open(team) });
    showKeyed(this.#part(".teams"), shown, tab, (label, team) => {
      label.control.checked = team === this.team;
      label.classList.toggle("unread", this.#unread.has(team));
    });
    this.#unsent = this.#unsent.filter((line) => !view.messages.some(({ id, from }) => id === line.id && from === this.#user));
    this.#timeline.show(view, this.#unsent.filter(({ team }) => team === this.team));
    this.#followPeople(view.status === "live" ? this.team : undefined);
    setText(this.#part(".typing"), view.typing.map((user) => `${user} is typing…`).join(" "));

    // The field is never disabled, which would take the focus away and hide a draft behind grey.
    const obstacle = this.#obstacle();
    setText(this.#part(".obstacle"), obstacle || (view.status === "failed" ? `The history cannot be loaded. ${view.error.message}` : ""));
    this.#field.placeholder = `Message ${this.#label(this.team)}`;
    for (const button of this.#part("form").querySelectorAll("button")) button.ariaDisabled = obstacle ? "true" : null;
  }

  /** Why the user cannot send to the open team. Being offline is no reason, since the client holds messages for later. */
  #obstacle() {
    const [{ status, writable }, { length }] = [this.#view(), this.#field.value];
    if (this.#client.state === "closed") return "Disconnected by the backend.";
    if (status === "forbidden") return `You have no access to ${this.#label(this.team)}.`;
    if (this.#client.teams.has(this.team) && !writable) return `You can read but not write ${this.#label(this.team)}.`;
    return length > LONGEST_MESSAGE ? `The message is too long: shorten it to ${LONGEST_MESSAGE} characters, from ${length}.` : "";
  }

  #setDraft(text) {
    this.#drafts.set(this.team, (this.#field.value = text));
  }

  #typed() {
    this.#drafts.set(this.team, this.#field.value);
    this.#show();
    if (Date.now() - this.#typedAt < TYPING_EVERY_MS || this.#obstacle()) return;
    this.#typedAt = Date.now();
    this.#client.typing(this.team);
  }

  #submit() {
    const text = this.#field.value.trim();
    if (!text || this.#obstacle()) return;
    this.#setDraft("");
    this.#typedAt = 0;
    this.#send(text, crypto.randomUUID());
  }

  /** A retry has the id of the first attempt, so the gateway publishes the message once. */
  async #send(text, id) {
    const line = { team: this.team, id, text };
    this.#timeline.followEnd();
    this.#setUnsent(id, line);
    try {
      await this.#client.send({ text }, { teams: [line.team], id });
      this.#setUnsent(id);
    } catch ({ code, message }) {
      const problem = code === "unavailable" || code === "closed" ? UNCONFIRMED : message;
      if (this.#unsent.includes(line)) this.#setUnsent(id, { ...line, problem, isRefused: code === "forbidden" || code === "bad_request" });
    }
  }

  /** Without `line`, the message is dropped. */
  #setUnsent(id, line) {
    this.#unsent = [...this.#unsent.filter((other) => other.id !== id), ...(line ? [line] : [])];
    this.#show();
  }
}
