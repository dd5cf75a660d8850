"""The commands. Each is imported only when it is run, so one line here registers another."""

import sys

from cyclopts import App

from loadtest.machine import SetupError

app = App(name="loadtest", help="Load tests and benchmarks of Bitmap Gateway.", version_flags=[])
app.command("loadtest.compare:compare")
app.command("loadtest.routing:routing")
app.command("loadtest.segments:segments")
app.command("loadtest.access:access")
app.command("loadtest.large:large")
app.command("loadtest.broadcast:broadcast")
app.command("loadtest.tenants:tenants")
app.command("loadtest.sizing:sizing")
app.command("loadtest.interfaces.command:interfaces")
app.command("loadtest.chaos.command:chaos")
app.command("loadtest.resume:resume")
app.command("loadtest.soak:soak")

if __name__ == "__main__":
    try:
        app()
    except SetupError as error:
        sys.exit(str(error))
