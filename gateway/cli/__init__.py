"""The `gateway` command: argument parsing and printing."""

import io
import os
import sys
from importlib.metadata import version

from cyclopts import App, Parameter, config

from gateway.cli.options import join_repeated
from gateway.protocol.errors import GatewayError

app = App(
    name="gateway",
    help="A WebSocket gateway that delivers each message to exactly the users who may see it.",
    version=lambda: version("bitmap-gateway"),
    config=config.Env("GATEWAY_", command=False),
    # Only the deployment's settings can come from GATEWAY_ variables, never the arguments of one call.
    default_parameter=Parameter(negative_iterable=(), negative_none=(), allow_config=False),
)

# Commands are named here and imported on use, so that a command starts with only what it needs.
app.command("gateway.cli.demo:demo", help="Try the gateway, with a private Redis and a small company.")
app.command(
    "gateway.cli.serve:serve",
    help="Run a gateway node. It needs a Redis and GATEWAY_JWT_SECRET.",
    default_parameter=Parameter(allow_config=True),
)
app.command("gateway.cli.follow:follow", help="Carry what is committed in PostgreSQL over to the gateway.")
app.command("gateway.cli.token:token", help="Print a token for a user.")
app.command("gateway.cli.publish:publish", help="Publish a message.")
app.command("gateway.cli.operations:cursor", help="Print the position of a tenant's log.")
app.command("gateway.cli.publish:retract", help="Withdraw a message.")
app.command("gateway.cli.operations:log", help="Print the newest durable messages.")
app.command("gateway.cli.operations:trace", help="Say why a user did or did not get a message.")
app.command("gateway.cli.listen:listen", help="Connect as a user, and print each frame.")
app.command("gateway.cli.webhooks:webhooks", help="Post events to the backend. It needs GATEWAY_WEBHOOK_SECRET.")
app.command("gateway.cli.operations:here", help="Print the tabs that have entered a team.")
app.command("gateway.cli.item:item", help="Set, stream, delete and list a team's items.")
app.command("gateway.cli.acl:acl", help="Change and inspect who may read what.")
app.command("gateway.cli.operations:disconnect", help="Close a user's sockets, and refuse their tokens.")
app.command("gateway.cli.operations:erase-user", help="Remove a user, and all that they said.")
app.command("gateway.cli.operations:flag", help="Set, clear and count flags, for segments such as flag:beta.")
app.command("gateway.cli.bucket:bucket", help="Assign users to buckets, for segments such as bucket:homepage=b.")
app.command("gateway.cli.operations:place", help="Keep users' positions, for segments such as near:13.40,52.52,5km.")
app.command("gateway.cli.operations:track", help="Count users as active.")
app.command("gateway.cli.operations:set-quota", help="Replace a tenant's quota. What is not given has no limit.")
app.command("gateway.cli.activity:usage", help="Show a tenant's messages, deliveries and sockets by day.")
app.command("gateway.cli.activity:stats", help="Show actives, retention, churn and the busiest teams.")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an id can hold what the terminal's encoding cannot
    try:
        try:
            app(join_repeated(sys.argv[1:]))
        finally:
            sys.stdout.flush()
    except GatewayError as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:  # a reader such as `head` has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's own flush at exit would fail too
