import { byId, onSubmit, showProblem } from "../common/page.js";
import { call, forgetKey, hasKey, setKey } from "./api.js";
import { showLive } from "./live.js";
import { openTenant, startTenantView } from "./tenant.js";

async function unlock() {
  const { tenants } = await call(["tenants"]).catch((error) => {
    if (error.status === 401) {
      forgetKey();
      byId("unlock").hidden = false;
      throw new Error("That is not this gateway's API key.");
    }
    showProblem(error); // the charts matter most when Redis is in trouble
    return { tenants: [] };
  });
  if (!byId("lock").hidden) return;
  byId("unlock").reset();
  byId("unlock").hidden = true;
  byId("lock").hidden = document.querySelector("main").hidden = false;
  byId("tenant").append(...tenants.map((tenant) => new Option(tenant, tenant)));
  showLive();
  startTenantView();
  if (tenants.length > 0) await openTenant(tenants[0]);
}

onSubmit(byId("unlock"), ({ key }) => {
  setKey(key.value.trim());
  return unlock();
});

byId("lock").onclick = () => {
  forgetKey();
  location.reload();
};

byId("tenant").onchange = ({ target }) => openTenant(target.value);

// The list holds only the first page of tenants, as they were at the start.
onSubmit(byId("choose"), ({ named, tenant }) => {
  if (![...tenant.options].some(({ value }) => value === named.value)) tenant.append(new Option(named.value, named.value));
  tenant.value = named.value;
  named.value = "";
  return openTenant(tenant.value);
});

// The demo's link carries its key in the fragment, which no server or proxy is sent.
const linkedKey = new URLSearchParams(location.hash.slice(1)).get("key");
if (linkedKey) {
  setKey(linkedKey);
  history.replaceState(null, "", location.pathname);
}
if (hasKey()) unlock().catch(showProblem);
else byId("unlock").hidden = false;
