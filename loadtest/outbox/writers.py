"""An application whose concurrent transactions change access, publish, and commit or roll back."""

import asyncio
import json
from contextlib import suppress
from random import Random
from time import monotonic
from typing import Any

import psycopg

from loadtest.outbox.history import History, Link, Publish, Transaction, Write

OBSERVER = "observer"
USERS, GROUPS, TEAMS = ["u1", "u2", "u3", "u4"], ["g1", "g2"], ["t1", "t2", "t3"]

SCHEMA = """
CREATE TABLE links (tenant text, kind text, a text, b text, is_active boolean, PRIMARY KEY (tenant, kind, a, b));
CREATE TABLE commits (tenant text, number integer);
"""
QUERIES = {
    kind: f"SELECT tenant, a, b FROM links WHERE kind = '{kind}' AND is_active"
    for kind in ("members", "grants", "direct")
}
SET_LINK = """
INSERT INTO links VALUES (%s, %s, %s, %s, %s)
ON CONFLICT (tenant, kind, a, b) DO UPDATE SET is_active = excluded.is_active
"""

_COLUMNS = {"members": ("user_id", "group_id"), "grants": ("group_id", "team_id"), "direct": ("team_id", "user_id")}
_IDS = {"user_id": USERS, "group_id": GROUPS, "team_id": TEAMS}

Connection = psycopg.AsyncConnection[Any]


async def write_until(stop: asyncio.Event, url: str, histories: dict[str, History], random: Random) -> None:
    while not stop.is_set():
        with suppress(psycopg.OperationalError):
            async with await psycopg.AsyncConnection.connect(url, prepare_threshold=None) as connection:
                while not stop.is_set():
                    tenant = random.choice([*histories])
                    await _transact(connection, tenant, histories[tenant], random)
        await asyncio.sleep(0.05)


async def _transact(connection: Connection, tenant: str, history: History, random: Random) -> None:
    number = len(history.transactions)
    history.transactions.append(transaction := Transaction())
    await connection.execute("INSERT INTO commits VALUES (%s, %s)", (tenant, number))
    for _ in range(random.randint(1, 6)):
        if random.random() < 0.6:
            message = {"teams": [team := random.choice(TEAMS)], "data": len(history.messages)}
            history.messages.append(Publish(number, monotonic(), team))
            await connection.execute("SELECT gateway.publish(%s, %s)", (tenant, json.dumps(message)))
        else:
            kind = random.choice([*_COLUMNS])
            first, second = (random.choice(_IDS[column]) for column in _COLUMNS[kind])
            link, is_active = (kind, first, second), random.random() < 0.35
            await connection.execute(SET_LINK, (tenant, *link, is_active))
            history.writes.append(write := Write(number, monotonic(), link, is_active, random.random() < 0.4))
            await report(connection, tenant, link, is_active, random, write.by_refresh)
        await asyncio.sleep(random.choice([0, 0, 0.002, 0.03]))
    if random.random() < 0.2:
        await connection.rollback()
    else:
        await connection.commit()
        transaction.committed_by = monotonic()


async def report(
    connection: Connection, tenant: str, link: Link, is_active: bool, random: Random, by_refresh: bool | None = None
) -> None:
    """Tells the gateway of a changed link, in any of the ways that there are."""
    kind, first, second = link
    by_refresh = random.random() < 0.4 if by_refresh is None else by_refresh
    if by_refresh and random.random() < 0.05:
        await connection.execute("SELECT gateway.refresh(%s)", (tenant,))
    elif by_refresh:
        column, id = random.choice([*zip(_COLUMNS[kind], (first, second), strict=True)])
        await connection.execute(f"SELECT gateway.refresh(%s, {column} => %s)", (tenant, id))
    else:
        change = {
            "members": {"op": "join" if is_active else "leave", "group": second, "users": [first]},
            "grants": {"op": "grant" if is_active else "revoke", "group": first, "teams": [second]},
            "direct": {"op": "add" if is_active else "remove", "team": first, "users": [second]},
        }[kind]
        await connection.execute("SELECT gateway.apply(%s, %s)", (tenant, json.dumps([change])))
