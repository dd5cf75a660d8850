"""An application that writes only to PostgreSQL. Its tables have no triggers, so each test makes its own calls."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, replace

import psycopg

from tests.support.waiting import eventually

SCHEMA = """
CREATE TABLE members (tenant text, user_id text, group_id text);
CREATE TABLE grants (tenant text, group_id text, team_id text, can_write boolean);
CREATE TABLE direct (tenant text, team_id text, user_id text, can_write boolean);
"""
QUERIES = "--members", "TABLE members", "--grants", "TABLE grants", "--direct", "TABLE direct"


@dataclass
class Application:
    url: str
    connection: psycopg.Connection
    tenant: str

    def run(self, query, *values):
        cursor = self.connection.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None

    def of(self, tenant):
        return replace(self, tenant=tenant)

    @contextmanager
    def transaction(self):
        """On a connection of its own, so that several can be open."""
        with psycopg.connect(self.url) as connection:
            yield replace(self, connection=connection)

    def insert(self, table, *rows):
        for row in rows:
            self.run(f"INSERT INTO {table} VALUES (%s{', %s' * len(row)})", self.tenant, *row)

    def delete(self, table, condition="true"):
        self.run(f"DELETE FROM {table} WHERE tenant = %s AND {condition}", self.tenant)

    def publish(self, data, **fields):
        self.run(
            "SELECT gateway.publish(%s, %s)", self.tenant, json.dumps({"data": data, **(fields or {"teams": ["eng"]})})
        )

    def apply(self, *changes):
        self.run("SELECT gateway.apply(%s, %s)", self.tenant, json.dumps(changes))

    def refresh(self, **ids):
        arguments = "".join(f", {name} => %s" for name in ids)
        self.run(f"SELECT gateway.refresh(%s{arguments})", self.tenant, *ids.values())

    def call(self, function, *arguments):
        self.run(f"SELECT gateway.{function}(%s{', %s' * len(arguments)})", self.tenant, *arguments)

    def seed(self):
        """Ada and bob read eng."""
        self.insert("members", ("ada", "developers"), ("bob", "developers"))
        self.insert("grants", ("developers", "eng", True))

    def waiting(self):
        return self.run("SELECT count(*) FROM gateway.outbox WHERE tenant = %s", self.tenant)[0][0]

    def causes(self):
        return [cause for (cause,) in self.run("SELECT cause FROM gateway.set_aside ORDER BY id")]

    async def drained(self):
        await eventually(lambda: not self.waiting())

    async def followed(self):
        """Waits until a follower has loaded the tenant."""
        self.publish(None, users=["nobody"], durable=False)
        await self.drained()


def join(group, *users):
    return {"op": "join", "group": group, "users": users}


def leave(group, *users):
    return {"op": "leave", "group": group, "users": users}


def grant(group, *teams):
    return {"op": "grant", "group": group, "teams": teams}


def revoke(group, *teams):
    return {"op": "revoke", "group": group, "teams": teams}
