"""The commands. Each is imported only when it is run."""

import signal
import sys

from cyclopts import App

from loadtest.measuring.machine import SetupError

app = App(name="loadtest", help="Load tests and benchmarks of Bitmap Gateway.", version_flags=[])
app.command("loadtest.capacity.compare:compare")
app.command("loadtest.capacity.sizing:sizing")
app.command("loadtest.cost.command:cost")
app.command("loadtest.interfaces.command:interfaces")
app.command("loadtest.scale.command:scale")
app.command("loadtest.shapes.command:shapes")
app.command("loadtest.chaos.command:chaos")
app.command("loadtest.outbox.faults:follow_faults", name="follow-faults")
app.command("loadtest.soak.command:soak")

_SCENARIOS = "access large segments follow broadcast resume move tenants subscriber here missed compression"
RENAMED = {name: f"scale {name}" for name in _SCENARIOS.split()}
RENAMED |= {"ingest": "cost --tenants 1 --callers 1000", "approval": "interfaces sends"}

if __name__ == "__main__":
    if (old := "".join(sys.argv[1:2])) in RENAMED:
        sys.exit(f"`{old}` is now `{RENAMED[old]}`.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))  # so that the servers are stopped too
    try:
        app()
    except SetupError as error:
        sys.exit(str(error))
