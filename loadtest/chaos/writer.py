"""A tenant's backend: one call after another, so that their order in Redis is known."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from math import inf
from random import Random
from time import monotonic
from typing import Any

import tenacity

import gateway
from gateway import Backend, Conflict, Stale, Unavailable, create_token
from loadtest.chaos.access import BUCKETS, FLAG, GROUPS, TABS, TEAMS, USERS, Access, Edge, Edges, own_group, teams_of
from loadtest.chaos.client import Client
from loadtest.chaos.history import Closure, Disconnect, History, Kind, Loss, Message, Step
from loadtest.chaos.items import draw_change, fold, stored_items
from loadtest.harness.gateway_process import SECRET

MEMBERSHIPS = [Edge("member", *pair) for pair in product(GROUPS, USERS)]
GRANTS = [Edge("read", *pair) for pair in product(GROUPS, TEAMS)]
DIRECT = {Edge("read", own_group(user), team): user for user, team in product(USERS[::3], TEAMS[::2])}
EDGES = [*MEMBERSHIPS, *GRANTS, *DIRECT]
SEGMENTS = [Edge("segment", *pair) for pair in product((FLAG, *BUCKETS), USERS)]
DENSITY = 0.3
MEAN_PAUSE = 0.008
ANSWER_SECONDS = 0.3
AUTHORED_SHARE = 0.2
RETRACTED_AMONG = 20
DISCONNECTING_TENANT = "globex"
"""Just one, because a lost `disconnect` shuts all of a tenant's clients out for a while."""

# Redis loses only a tail of its writes, so the last step that it remembers shows what survived. Repeating it is safe.
CHECKPOINT = """
local last, server = unpack(redis.call('HMGET', KEYS[1], 'last', 'server'))
if tonumber(last or 0) < tonumber(ARGV[1]) then
  local here = string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
  redis.call('HSET', KEYS[1], 'last', ARGV[1], 'server', here, 'before', last or 0, 'same', server == here and 1 or 0)
end
return redis.call('HMGET', KEYS[1], 'before', 'same')
"""

until_done = tenacity.retry(retry=tenacity.retry_if_exception_type(Unavailable), wait=tenacity.wait_fixed(0.05))


class Writer:
    def __init__(self, backend: Backend, history: History, clients: Sequence[Client], random: Random) -> None:
        self.history = history
        self.tenant = backend.tenant(history.tenant)
        self.stopping = False
        self._store = backend.store
        self._clients = clients
        self._random = random
        self._access = Access()
        self._at_checkpoint: dict[int, Access] = {0: Access()}
        """The access that a Redis can have, by the last step that it remembers."""
        self._removed: Edges = frozenset()
        """Edges whose removal has returned. No loss of Redis brings them back, only a later change or `trust`."""

    @property
    def step(self) -> int:
        return len(self.history.steps) - 1

    @property
    def is_closed(self) -> bool:
        return bool(self.history.closures) and self.history.closures[-1].opened == inf

    @property
    def _next_disconnected(self) -> str:
        return f"disconnected{len(self.history.disconnects)}"

    async def run(self) -> None:
        random = self._random
        actions = {self._publish_any: 68, self._change_any: 17, self._send: 10, self._archive: 2.0}
        actions[self._change_item] = 12
        actions[self._change_segments] = 8
        actions[self._retract] = 4
        actions[self._disconnect] = 0.3 if self.tenant.name == DISCONNECTING_TENANT else 0
        while not self.stopping or self.is_closed:
            await asyncio.sleep(random.uniform(0, 2 * MEAN_PAUSE) if random.random() < 0.7 else 0)
            if not self._access.possible:
                await self._load()
            elif unsure := self._access.possible - self._access.sure:
                await self._change(self._draw(sorted({_read_edge(edge) for edge in unsure})))
            elif self.is_closed and random.random() < 0.02:
                await random.choice((self._trust, self._sync))()
                self.history.closures[-1].opened = self.step
            else:
                await random.choices([*actions], [*actions.values()])[0]()

    async def publish(self, kind: Kind, targets: list[dict[str, Any]]) -> None:
        batch = [self._new_message(kind, some) for some in targets]
        for message in batch:
            if kind == "durable" and self._random.random() < AUTHORED_SHARE:
                message.author = self._next_disconnected

        async def send() -> None:
            answer: str | None = "ok"
            try:
                if kind == "raw":
                    link, body = await self._store.link(self.tenant.name), {**targets[0], "data": batch[0].data}
                    await link.call("SPUBLISH", f"messages:{{{self.tenant.name}}}", json.dumps(body))
                else:
                    await self.tenant.publish_many(
                        {**m.targets, "data": m.data, "durable": kind == "durable", "id": m.id, "author": m.author}
                        for m in batch
                    )
            except Stale:
                answer = "stale"
                self._note_closure()
            except Unavailable:
                answer = None
            for message in batch:
                message.answer = answer

        await self._take_step(send, stores=kind == "durable")

    async def _publish_any(self) -> None:
        kind: Kind = self._random.choice(("durable", "durable", "live", "raw"))
        count = 1 if kind == "raw" else self._random.choice((1, 1, 1, 5))
        await self.publish(kind, [self._draw_targets() for _ in range(count)])

    async def _send(self) -> None:
        """Through one of the clients, mostly to a team that its user may write."""
        random = self._random
        if not (connected := [client for client in self._clients if client.is_connected]):
            return
        user = (client := random.choice(connected)).transcript.user
        writable = sorted(teams_of(self._access.sure, user, "write"))
        teams = random.sample(writable, 1) if writable and random.random() < 0.7 else random.sample(TEAMS, 2)
        message = self._new_message(random.choice(("durable", "live")), {"teams": teams}, user)
        durable = message.kind == "durable"

        async def send() -> None:
            with suppress(OSError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    answer = await client.request(
                        {"op": "send", "teams": teams, "data": message.data, "durable": durable, "id": message.id}
                    )
                if (code := answer.get("code", "ok")) in ("ok", "forbidden"):
                    message.answer = code

        await self._take_step(send, stores=durable)

    async def _retract(self) -> None:
        """One of the latest messages, which a client that is away has yet to get."""
        history = self.history
        candidates = [m for m in history.messages[-RETRACTED_AMONG:] if m.answer == "ok" and m.withdrawing == inf]
        if not (candidates := [m for m in candidates if m.id and (m.kind == "durable" or m.sender)]):
            return
        message = self._random.choice(candidates)
        told = history.announcements[id := str(message.id)] = self._new_message("durable", message.targets)
        told.id, told.retracts, message.withdrawing = None, message, told.step

        async def retract() -> None:
            with suppress(Unavailable):
                told.answer = "ok" if await self.tenant.retract(id, message.sender) else "not found"
                message.withdrawn = self.step

        await self._take_step(retract)

    async def _change_item(self) -> None:
        """Between two readings. If they differ by just this change, the second is what its observers must have."""
        history, tenant, team = self.history, self.tenant, self._random.choice(TEAMS)
        number = len(history.item_changes)

        async def change() -> None:
            try:
                drawn = draw_change(items := await stored_items(tenant, team), number, self._random)
                history.item_changes.append(made := Message(number, self.step, "live", {"teams": [team]}, drawn))
                await tenant.change_items(team, [drawn])
                made.answer = "ok"
                if await stored_items(tenant, team) == fold(items, {"changes": [drawn]}):
                    history.items_after[number] = items
            except Stale:
                self._note_closure()
            except (Unavailable, Conflict):  # a conflict follows a loss, or an earlier change that came late
                pass

        await self._take_step(change, stores=False)
        if history.losses and history.losses[-1].noticed == self.step:  # a retry may have made it on two servers
            history.items_after.pop(number, None)

    def _note_closure(self) -> None:
        if not self.is_closed:
            self.history.closures.append(Closure(self.step))

    async def _archive(self) -> None:
        """A last message to a team, and a removal at once."""
        if grants := sorted(self._access.sure.intersection(GRANTS)):
            grant = self._random.choice(grants)
            await self.publish(self._random.choice(("durable", "live", "raw")), [{"teams": [grant.name]}])
            await self._change(self._draw([grant], density=0))

    async def _change_any(self) -> None:
        await self._change(self._draw(self._random.sample(EDGES, 2)))

    async def _change_segments(self) -> None:
        await self._change(self._draw(self._random.sample(SEGMENTS, 2), density=0.5))

    async def _load(self) -> None:
        """In a new order each time, so that after a flush the users get each other's indexes."""
        await self._change(self._draw(self._random.sample(EDGES, int(DENSITY * len(EDGES))), density=1))
        await self._take_step(partial(until_done(self.tenant.set_retention), messages=self.history.log_messages))
        if self.tenant.name == DISCONNECTING_TENANT:
            await self._disconnect()

    async def _disconnect(self) -> None:
        """Most are erased too, with the messages that were published in their name since the last."""
        user, erases = self._next_disconnected, self._random.random() < 0.7
        token = create_token(SECRET, self.tenant.name, user, lifetime=86400)
        theirs = [message for message in self.history.messages if erases and message.author == user]
        for message in theirs:
            message.withdrawing = min(message.withdrawing, self.step + 1)
        call = self.tenant.erase_user if erases else self.tenant.disconnect
        await self._take_step(partial(until_done(call), user), removes=True)
        for message in theirs:
            if message.answer == "ok":  # any other may still be on its way
                message.withdrawn = message.withdrawn or self.step
        self.history.disconnects.append(Disconnect(user, self.step, token))

    async def _trust(self) -> None:
        # If Redis loses this call, the tenant is closed again, as if a removal were lost.
        await self._take_step(until_done(self.tenant.trust), removes=True)
        self._removed -= self.history.steps[-1].access.possible
        self.history.steps[-1] = replace(self.history.steps[-1], undone=frozenset())

    async def _sync(self) -> None:
        """To what Redis has, but without the edges that a loss has brought back."""
        held = self._access.sure
        wanted = held - self._removed
        wanted -= {edge for edge in wanted if _read_edge(edge) not in wanted}
        # A sync of which Redis has lost a part says so with a conflict, and is to be run again.
        repeated = tenacity.retry(retry=tenacity.retry_if_exception_type(Conflict))(until_done(self.tenant.sync))
        sync = partial(repeated, _source(wanted), allow_empty=True, allow_removals=True)
        await self._take_step(sync, dict.fromkeys(held - wanted, False), removes=True)

    def _new_message(self, kind: Kind, targets: dict[str, Any], sender: str | None = None) -> Message:
        data = {"tenant": self.history.tenant, "number": (number := len(self.history.messages))}
        self.history.messages.append(message := Message(number, self.step + 1, kind, targets, data, sender))
        message.id = str(number) if number % 2 else None  # without one, only the store keeps a retry from repeating it
        return message

    def _draw_targets(self) -> dict[str, Any]:
        random = self._random
        targets: dict[str, Any] = {"teams": random.sample(TEAMS, random.choice((0, 1, 1, 1, 1, 2, 3)))}
        if not targets["teams"] or random.random() < 0.1:
            targets |= {"all": True} if random.random() < 0.3 else {"users": random.sample(USERS, 3)}
        if random.random() < 0.1:
            targets["exclude"] = random.sample(USERS, 3)
        if random.random() < 0.1:
            targets["tab"] = random.choice(TABS)
        for field in "only", "unless":
            if random.random() < 0.12:
                targets[field] = [random.choice((FLAG, *BUCKETS))]
        return targets

    def _draw(self, edges: Iterable[Edge], density: float = DENSITY) -> dict[Edge, bool]:
        """Whether each edge is to be present. A grant also decides on the right to write, and a bucket on the other."""
        changes: dict[Edge, bool] = {}
        for edge in edges:
            if edge.group in BUCKETS:
                changes |= {edge._replace(group=bucket): False for bucket in BUCKETS}
            changes[edge] = self._random.random() < density
            if edge.kind == "read":
                changes[edge._replace(kind="write")] = changes[edge] and self._random.random() < 0.6
        return changes

    async def _change(self, changes: Mapping[Edge, bool]) -> None:
        calls = [_call(edge, changes) for edge in changes if edge.kind not in ("write", "segment")]

        @until_done
        async def apply() -> None:
            if calls:
                await self.tenant.apply(calls)
            for edge in changes:
                await self._change_segment(edge, changes)

        await self._take_step(apply, changes, removes=bool(_removals(changes)))

    async def _change_segment(self, edge: Edge, changes: Mapping[Edge, bool]) -> None:
        tenant, users = self.tenant, [edge.name]
        if edge.group == FLAG:
            await (tenant.set_flag if changes[edge] else tenant.clear_flag)("muted", users)
        elif edge.group == BUCKETS[0]:
            chosen = [bucket[-1] for bucket in BUCKETS if changes[edge._replace(group=bucket)]]
            await (tenant.set_bucket("home", chosen[0], users) if chosen else tenant.clear_bucket("home", users))

    async def _take_step(
        self,
        call: Callable[[], Awaitable[object]],
        changes: Mapping[Edge, bool] = {},
        *,
        stores: bool = True,
        removes: bool = False,
    ) -> None:
        steps, previous = self.history.steps, self.step
        self._removed -= {edge for edge, present in changes.items() if present}

        def perhaps_applied(checkpoint: int) -> Access:
            access = self._at_checkpoint[checkpoint]
            self._at_checkpoint[checkpoint] = access.either(access.after(changes))
            return self._at_checkpoint[checkpoint]

        access = perhaps_applied(previous)
        steps.append(step := Step(monotonic(), access, access.possible & self._removed, stores, removes))
        await call()
        self._access = self._access.after(changes)
        survived, same_server = await self._checkpoint()
        if previous and not (survived == previous and same_server):
            self.history.losses.append(Loss(survived, self.step))
            self._access = perhaps_applied(survived)
            step.access = step.access.either(self._access)
            step.undone = step.access.possible & self._removed
        self._removed |= _removals(changes)
        self._at_checkpoint[self.step] = self._access

    @until_done
    async def _checkpoint(self) -> tuple[int, bool]:
        async def attempt() -> tuple[int, bool]:
            link = await self._store.link(self.tenant.name)
            before, same = await link.call("EVAL", CHECKPOINT, 1, f"checkpoint:{{{self.tenant.name}}}", self.step)
            return int(before), same == b"1"

        return await self._store.persist(attempt)


def _removals(changes: Mapping[Edge, bool]) -> set[Edge]:
    """Leaving a segment is no removal: a loss of Redis may undo it, with a reset."""
    return {edge for edge, present in changes.items() if not present and edge.kind != "segment"}


def _read_edge(edge: Edge) -> Edge:
    return edge._replace(kind="read") if edge.kind == "write" else edge


def _source(edges: Edges) -> gateway.Access:
    members, grants, direct = (
        defaultdict(set),
        defaultdict[str, dict[str, bool]](dict),
        defaultdict[str, dict[str, bool]](dict),
    )
    for edge in edges:
        if edge.kind == "member":
            members[edge.group].add(edge.name)
        elif edge in DIRECT:
            direct[edge.name][DIRECT[edge]] = edge._replace(kind="write") in edges
        elif edge.kind == "read":
            grants[edge.group][edge.name] = edge._replace(kind="write") in edges
    return gateway.Access({**members}, {**grants}, {**direct})


def _call(edge: Edge, changes: Mapping[Edge, bool]) -> dict[str, Any]:
    if edge.kind == "member":
        return {"op": "join" if changes[edge] else "leave", "group": edge.group, "users": [edge.name]}
    write = {"write": changes[edge._replace(kind="write")]} if changes[edge] else {}
    if edge in DIRECT:
        return {"op": "add" if changes[edge] else "remove", "team": edge.name, "users": [DIRECT[edge]], **write}
    return {"op": "grant" if changes[edge] else "revoke", "group": edge.group, "teams": [edge.name], **write}
