"""The commands. Each is imported only when it is run, so one line here registers another."""

import sys

from cyclopts import App

from loadtest.measuring.machine import SetupError

app = App(name="loadtest", help="Load tests and benchmarks of Bitmap Gateway.", version_flags=[])
app.command("loadtest.capacity.compare:compare")
app.command("loadtest.cost.command:cost")
app.command("loadtest.features.compression:compression")
app.command("loadtest.features.approval:approval")
app.command("loadtest.features.subscriber:subscriber")
app.command("loadtest.scale.segments:segments")
app.command("loadtest.scale.tabs:here")
app.command("loadtest.scale.tabs:missed")
app.command("loadtest.scale.access:access")
app.command("loadtest.scale.large:large")
app.command("loadtest.scale.broadcast:broadcast")
app.command("loadtest.scale.tenants:tenants")
app.command("loadtest.capacity.sizing:sizing")
app.command("loadtest.shapes.command:shapes")
app.command("loadtest.interfaces.command:interfaces")
app.command("loadtest.chaos.command:chaos")
app.command("loadtest.scale.resume:resume")
app.command("loadtest.scale.move:move")
app.command("loadtest.outbox.speed:follow")
app.command("loadtest.outbox.faults:follow_faults", name="follow-faults")
app.command("loadtest.soak.command:soak")

if __name__ == "__main__":
    try:
        app()
    except SetupError as error:
        sys.exit(str(error))
