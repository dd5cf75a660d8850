"""What is done to a tenant of any shape, in order, as its backend and its clients would do it."""

import json
from collections.abc import Callable
from itertools import count
from typing import Any

from websockets.sync.client import connect

from gateway import create_token
from loadtest.generator.model import Client
from loadtest.generator.servers import Gateway
from loadtest.generator.stage import Stage
from loadtest.generator.wire import MARK
from loadtest.measuring.machine import SetupError
from loadtest.shapes.shape import WIDE_USER, Shape

TENANT = "shaped"
MESSAGES = 20
PATIENCE_SECONDS = 120
WATCHED_USERS = 10
"""By each watch but the first, which names all that it may."""


class Operations:
    """Each operation returns when the node has done its part, and checks what the clients got."""

    def __init__(self, shape: Shape, stage: Stage, server: Gateway) -> None:
        self._stack = stage.stack
        self._shape = shape
        self._server = server
        self._tenant = stage.backend.tenant(TENANT)
        self._crowd = stage.crowd(server)
        self._refs = count()

    @property
    def in_order(self) -> list[Callable[[], None]]:
        steps = "load connect publish send narrow resume watch look_up leave_and_join revoke_and_grant set_groups"
        return [getattr(self, name) for name in (*steps.split(), "disconnect", "erase_user", "erase")]

    def load(self) -> None:
        self._tenant.apply(self._shape.changes())
        for flag in self._shape.flags:
            self._tenant.set_flag(flag, [WIDE_USER, *self._shape.listeners])

    def connect(self) -> None:
        self._crowd.connect(self._server.handshake(Client(TENANT, user)) for user in self._shape.listeners)
        self._open()

    def publish(self) -> None:
        only = [f"flag:{flag}" for flag in self._shape.flags]
        self._tenant.publish_many(
            [{"teams": self._shape.message_teams, "only": only, "data": MARK.decode()}] * MESSAGES
        )
        self._expect(MESSAGES)

    def send(self) -> None:
        self._ask({"op": "send", "teams": self._shape.message_teams, "data": MARK.decode()})
        self._crowd.expect(1)

    def narrow(self) -> None:
        """Each message has a segment of its own."""
        flags = (f"flag:muted{number}" for number in range(self._shape.segments))
        self._tenant.publish_many({"teams": ["team0"], "unless": [flag], "data": MARK.decode()} for flag in flags)
        self._expect(self._shape.segments)

    def resume(self) -> None:
        """Over a message to each team that a message may name."""
        cursor, teams = self._tenant.cursor(), self._shape.message_teams
        self._tenant.publish_many({"teams": [team], "data": MARK.decode()} for team in teams)
        self._expect(len(teams))
        self._wide.close()
        self._open(cursor)
        self._await("message", len(teams))

    def watch(self) -> None:
        for number, team in enumerate(self._shape.teams[: self._shape.watches]):
            self._ask(
                {"op": "watch", "team": team, "users": self._shape.listeners[: WATCHED_USERS if number else 1000]}
            )

    def look_up(self) -> None:
        self._tenant.explain(WIDE_USER, "team0")
        self._tenant.recipients(teams=self._shape.message_teams)
        self._tenant.user(WIDE_USER)
        self._tenant.teams()

    def leave_and_join(self) -> None:
        for change in self._tenant.leave, self._tenant.join:
            change("listeners", self._shape.listeners[:1])
            change(self._shape.groups[-1], [WIDE_USER])
        self._settle()

    def revoke_and_grant(self) -> None:
        for change in self._tenant.revoke, self._tenant.grant:
            change("listeners", self._shape.heard_teams)
            change(self._shape.groups[-1], self._shape.teams)
        self._settle()

    def set_groups(self) -> None:
        for groups in ["elsewhere"], self._shape.groups:
            self._tenant.set_groups(WIDE_USER, groups)
        self._settle()

    def disconnect(self) -> None:
        """All but the wide user go away at once."""
        self._crowd.close()
        self._settle()

    def erase_user(self) -> None:
        self._tenant.erase_user(WIDE_USER)

    def erase(self) -> None:
        self._tenant.erase()

    def _open(self, cursor: str | None = None) -> None:
        url = f"ws://127.0.0.1:{self._server.port}/ws"
        self._wide = self._stack.enter_context(connect(url, proxy=None, max_size=None, max_queue=None))
        token = create_token(self._server.secret, TENANT, WIDE_USER)
        self._wide.send(json.dumps({"op": "auth", "token": token, "cursor": cursor}))
        if len(teams := self._await("welcome")["teams"]) != len(self._shape.teams):
            raise SetupError(f"The welcome named {len(teams)} teams instead of {len(self._shape.teams)}.")

    def _ask(self, request: dict[str, object]) -> None:
        self._wide.send(json.dumps(request | {"ref": next(self._refs)}))
        self._await("ok")

    def _await(self, op: str, times: int = 1) -> dict[str, Any]:
        while True:
            frame: dict[str, Any] = json.loads(self._wide.recv(PATIENCE_SECONDS))
            if frame["op"] in ("error", "gap"):
                raise SetupError(f"The wide user got {frame}.")
            if frame["op"] == op and not (times := times - 1):
                return frame

    def _expect(self, messages: int) -> None:
        self._crowd.expect(messages)
        self._await("message", messages)

    def _settle(self) -> None:
        """A message to the wide user comes after all that the node had to do before."""
        receipt = self._tenant.publish(None, users=[WIDE_USER])
        while self._await("message").get("cursor") != receipt.cursor:
            pass
