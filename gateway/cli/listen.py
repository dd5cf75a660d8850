"""`gateway listen`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from gateway.cli.options import Repeated
from gateway.client.client import Client

# JSON allows a line break only between tokens, where a space means the same.
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


async def listen(
    url: str,
    /,
    *,
    token: Annotated[str, Parameter(env_var="GATEWAY_TOKEN")],
    cursor: str | None = None,
    team: Repeated = None,
    prefix: Repeated = None,
    tab: str | None = None,
    watch: Repeated = None,
    enter: Repeated = None,
) -> None:
    """Connect as a user, and print each frame on a line of its own. It reconnects and resumes until Ctrl-C.

    Args:
        url: The gateway's socket, such as ws://127.0.0.1:8000/ws.
        token: The user's token, as `gateway token` prints it.
        cursor: Start with the durable messages published since this cursor.
        team: Hear only this team. Repeat it for more.
        prefix: Hear only the teams whose id starts so. Repeat it for more.
        tab: The id by which a message can be sent to this listener alone.
        watch: A team whose presence to print too. Repeat it for more.
        enter: A team to enter, and whose tabs and their states to print too. Repeat it for more.
    """
    subscribe = {"teams": team or [], "prefixes": prefix or []} if team or prefix else None
    async with Client(url, token, cursor=cursor, subscribe=subscribe, tab=tab, on_disconnect=_report) as client:
        for name in watch or ():
            print(f"Online in {name!r}: {sorted(await client.watch(name))}", file=sys.stderr)
        for name in enter or ():
            print(f"Here in {name!r}: {await client.enter(name)}", file=sys.stderr)
        async for frame in client:
            sys.stdout.buffer.write(frame.text.encode().translate(_ONE_LINE) + b"\n")
            sys.stdout.buffer.flush()


def _report(error: Exception) -> None:
    print(f"Reconnecting: {error}", file=sys.stderr)
