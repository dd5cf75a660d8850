"""The demo backend's history of messages, which pages load and the gateway's log continues."""

import json
import sqlite3
from collections.abc import Collection
from contextlib import suppress

from gateway.protocol.backend_events import Sent
from gateway.protocol.errors import Unavailable
from gateway.sdk.backend import Backend
from gateway.sdk.tenant import Tenant

_GROUP = "history"
_PAGE = 200
_TABLE = """
    CREATE TABLE messages (team, sender, id, data, hidden_from DEFAULT '[]', PRIMARY KEY (team, sender, id))
"""


class Database:
    """A backend's message has the sender ''. A deleted one keeps its row, with no data."""

    def __init__(self) -> None:
        self._sql = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None, cached_statements=0)
        self._sql.execute(_TABLE)

    async def load(self, tenant: Tenant, team: str, user: str = "") -> dict[str, object]:
        """What `client.open` takes. The cursor comes first, and is before any send that has not been stored yet."""
        cursor = await tenant.cursor(group=_GROUP)
        rows = self._sql.execute(
            """SELECT id, sender, data FROM messages
            WHERE team = ? AND data NOTNULL AND ? NOT IN (SELECT value FROM json_each(hidden_from))
            ORDER BY rowid DESC LIMIT ?""",
            (team, user, _PAGE),
        ).fetchall()
        messages = [{"id": id, "from": sender or None, "data": json.loads(data)} for id, sender, data in rows[::-1]]
        return {"messages": messages, "cursor": cursor}

    async def post(self, tenant: Tenant, team: str, id: str, data: object, unless_flag: str | None = None) -> None:
        """Stores a message of the backend, and then publishes it. Repeating the call adds nothing."""
        self._insert(team, "", id, json.dumps(data), await tenant.flagged(unless_flag) if unless_flag else ())
        await tenant.publish(data, teams=[team], id=id, unless=[f"flag:{unless_flag}"] if unless_flag else None)

    async def delete(self, tenant: Tenant, team: str, sender: str, id: str) -> None:
        """The row that stays keeps a consumer that lags from storing the message afterwards."""
        self._sql.execute("REPLACE INTO messages (team, sender, id) VALUES (?, ?, ?)", (team, sender, id))
        await tenant.retract(id, sender=sender, teams=[team])

    async def store_sends(self, redis: str, tenant: str) -> None:
        async with Backend(redis) as backend, backend.events(_GROUP, kinds=["send"], tenants=[tenant]) as events:
            async for event in events:
                if isinstance(event, Sent) and event.cursor and event.raw:
                    for team in event.teams:
                        self._insert(team, event.user, event.message_id, event.raw.decode())
                with suppress(Unavailable):  # then the event comes again
                    await events.ack(event)

    def _insert(self, team: str, sender: str, id: str | None, data: str, hidden_from: Collection[str] = ()) -> None:
        row = team, sender, id, data, json.dumps([*hidden_from])
        self._sql.execute("INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?, ?)", row)
