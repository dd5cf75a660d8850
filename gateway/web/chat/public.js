// A page for visitors, who have no token and can read only public teams.
import { Client } from "../client/client.js";
import { byId, setText, showProblem } from "../common/page.js";
import { call } from "./backend.js";
import { Timeline } from "./timeline.js";

function show({ socket, public_team }) {
  const timeline = new Timeline(byId("notices"));
  const client = new Client(socket, { tenant: "acme" });
  client.open(public_team, { load: () => call("GET", "demo/public") }).subscribe((view) => {
    setText(byId("status"), view.status);
    timeline.show(view);
  });
}

call("GET", "demo").then(show, showProblem);
