// Locking and unlocking, and keeping every panel on what the URL and the search fields name.
import { byId, onSubmit } from "../common/page.js";
import { activityPanel } from "./activity.js";
import { call, forgetKey, keyEvents, storedKey, storeKey } from "./api.js";
import { choice, choose, markChosen } from "./choice.js";
import { messagePanels } from "./messages.js";
import { nodePanel } from "./node.js";
import { testPublish } from "./publish.js";
import { teamPanels } from "./teams.js";
import { tenantPanels } from "./tenants.js";
import { usagePanels } from "./usage.js";
import { userPanels } from "./users.js";

const SEARCH_DELAY_MS = 200;

const panels = [nodePanel, ...tenantPanels, ...teamPanels, ...userPanels, ...messagePanels, ...usagePanels, activityPanel, testPublish];
let isUnlocked = false;
/** The check of a key that is under way. Locking drops it, so that a late answer cannot unlock. */
let keyCheck;
let shownTenant;
let searchTimer;

function update() {
  const tenant = isUnlocked ? choice().tenant : undefined;
  if (tenant !== shownTenant) for (const form of byId("details").querySelectorAll("form")) form.reset();
  shownTenant = tenant;
  byId("unlock").hidden = isUnlocked;
  byId("lock").hidden = document.querySelector("main").hidden = !isUnlocked;
  byId("details").hidden = !tenant;
  byId("no-tenant").hidden = Boolean(tenant);
  for (const name of document.querySelectorAll("[data-names]")) name.textContent = (tenant && choice()[name.dataset.names]) ?? "";
  for (const panel of panels) panel.update(isUnlocked);
  markChosen();
}

/** Needs no answer from the node, so it works while that hangs. */
function lock(reason = "") {
  forgetKey();
  isUnlocked = false;
  keyCheck = undefined;
  update();
  byId("unlock").elements.answer.value = reason;
  byId("unlock").elements.key.focus();
}

async function unlock(key) {
  byId("unlock").elements.answer.value = "Checking the key…";
  const typed = byId("unlock").elements.key.value;
  const check = (keyCheck = call(["node"], { key }));
  const error = await check.then(() => undefined, (failure) => failure);
  if (check !== keyCheck) return;
  if (error?.status === 401 && byId("unlock").elements.key.value !== typed) return lock();
  if (error) return lock(error.status === 401 ? "That is not this gateway's API key." : `The key was not checked. ${error.message}`);
  storeKey(key);
  byId("unlock").reset();
  isUnlocked = true;
  update();
}

/** The demo's link carries its key in the fragment, which no server is sent. It is taken out of the history at once. */
function readUrl() {
  const { key, ...chosen } = choice();
  if (key !== undefined) history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  update();
  return key;
}

for (const form of document.querySelectorAll("form[data-finds]")) {
  onSubmit(form, ({ search }) => search.value && choose(form.dataset.finds, search.value));
}
byId("details").oninput = () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(update, SEARCH_DELAY_MS);
};
// Not through `onSubmit`, which would drop a key that is given while another is being checked.
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  unlock(event.target.elements.key.value.trim());
};
byId("lock").onclick = () => lock();
keyEvents.addEventListener("refused", () => lock("The gateway no longer accepts that key."));
addEventListener("hashchange", () => {
  const key = readUrl();
  if (key) unlock(key);
});

const key = readUrl() || storedKey();
if (key) unlock(key);
else lock();
