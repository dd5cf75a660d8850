"""One tenant or user overuses something that is shared. Each entry takes the share of its full size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from math import ceil
from time import monotonic, sleep
from typing import NamedTuple

import uvloop

from loadtest.generator.model import Client
from loadtest.generator.servers import UnthrottledGateway
from loadtest.generator.stage import Stage, staged
from loadtest.generator.wire import MARK, request
from loadtest.measuring.machine import require
from loadtest.shapes import hanging
from loadtest.shapes.bystander import DELIVERY_MS, bystander

NOISY = "noisy"
GROWTH_KIB = 64
"""How much a bounded store may still grow once it is full."""
RECOVERY_MS = 2000
APPROVAL_MS = 100
WEBHOOK_MS = 1000
QUOTA = 100


class Finding(NamedTuple):
    what: str
    value: float
    limit: float
    """The highest value that passes."""


Request = dict[str, object]
Say = Callable[[list[Request]], None]


@contextmanager
def _noisy_user(findings: list[Finding]) -> Iterator[tuple[Stage, Say]]:
    """Gives a function that makes the user's sends. A quiet tenant times its deliveries meanwhile."""
    with staged() as stage:
        node = stage.node("--max-live-sends", 1_000_000, kind=UnthrottledGateway)
        stage.backend.tenant(NOISY).add("team", ["user"], write=True)
        (crowd := stage.crowd(node)).connect([node.handshake(Client(NOISY, "user"))])

        def say(sends: list[Request]) -> None:
            for some in (sends[start : start + 50] for start in range(0, len(sends), 50)):
                crowd.send(0, b"".join(request(op="send", teams=["team"], data=MARK.decode(), **each) for each in some))
                crowd.expect(len(some))

        with bystander(node, []) as timing:
            yield stage, say
            findings.append(Finding("a quiet tenant's slowest delivery, ms", 1000 * timing().longest, DELIVERY_MS))


def _growth(stage: Stage, share: float, fill: Callable[[], object]) -> Finding:
    """Does the same job twice, and takes what the second adds to the noisy tenant's keys."""
    redis, sizes = stage.redis.client, []
    for _ in range(2):
        fill()
        sleep(6 * share)  # for what a process writes only every few seconds
        # The rate limit's own list is as long as the limit, which this run has lifted.
        keys = (key for key in redis.scan_iter(f"*{{{NOISY}}}*") if not key.startswith(b"rate:"))
        sizes.append(sum(redis.memory_usage(key, 0) or 0 for key in keys) / 1024)
    return Finding(f"KiB that the same again adds to {sizes[0]:,.0f}", sizes[1] - sizes[0], GROWTH_KIB)


def events(share: float) -> list[Finding]:
    """A durable send is followed by 100 times as many live-only ones as the tenant keeps events."""
    kept, findings = ceil(50 * share), list[Finding]()
    with _noisy_user(findings) as (stage, say), stage.backend.events("store", tenants=[NOISY]) as consumer:
        stage.backend.tenant(NOISY).set_event_retention(count=kept + 5)
        say([{"id": "durable"}, *(Request(durable=False) for _ in range(100 * kept)), {"id": "last"}])
        ids = []
        while "last" not in ids:
            consumer.ack(event := next(consumer))
            ids.append(event.message_id if event.kind == "send" else None)
    return [Finding("durable sends whose event was trimmed", int("durable" not in ids), 0), *findings]


def ids(share: float) -> list[Finding]:
    """One user sends 20,000 live-only messages, each with an id to remember."""
    numbers, findings = count(), list[Finding]()
    with _noisy_user(findings) as (stage, say):
        stage.backend.tenant(NOISY).set_event_retention(count=10)
        sends = range(ceil(20_000 * share))
        findings.append(_growth(stage, share, lambda: say([{"id": next(numbers), "durable": False} for _ in sends])))
    return findings


def figures(share: float) -> list[Finding]:
    """A backend publishes to 5,000 made-up teams, each of which might get a count of its own."""
    numbers, findings = count(), list[Finding]()
    with _noisy_user(findings) as (stage, _):
        tenant, teams = stage.backend.tenant(NOISY), range(ceil(5_000 * share))
        tenant.set_retention(messages=10)
        messages = ([{"teams": [f"made-up{next(numbers)}"], "data": 0} for _ in teams] for _ in range(2))
        findings.append(_growth(stage, share, lambda: tenant.publish_many(next(messages))))
    return findings


def quota(share: float) -> list[Finding]:
    """A tenant's clients on two nodes offer ten times its quota of 100 messages a second."""
    seconds, users = max(0.2, 15 * share), [f"user{number}" for number in range(20)]
    frame = request(op="send", teams=["team"], data=MARK.decode())
    with staged() as stage:
        (tenant := stage.backend.tenant(NOISY)).add("team", users, write=True)
        tenant.set_quota(messages_per_second=QUOTA)
        nodes = [stage.node(kind=UnthrottledGateway) for _ in range(2)]
        crowds = [stage.crowd(node) for node in nodes]
        for node, crowd, some in zip(nodes, crowds, (users[:10], users[10:]), strict=True):
            crowd.connect([node.handshake(Client(NOISY, user)) for user in some])

        def offer(rate: int) -> int:
            """Returns how many messages were delivered."""
            began = monotonic()
            for number in range(round(rate * seconds)):
                while monotonic() < began + number / rate:
                    crowds[number % 2].pump()
                crowds[number % 2].send(number // 2 % 10, frame)
            for crowd in crowds:
                crowd.drain(0, linger=0.2, hurry=False)
            counts = {count for crowd in crowds for count in crowd.take()[0].tolist()}
            require(len(counts) == 1, f"The sockets got different numbers of messages: {counts}.")
            return int(counts.pop())

        with bystander(nodes[0], []) as timing:
            offer(QUOTA)
            before = 1000 * timing().p99
            delivered, p99 = offer(10 * QUOTA), 1000 * timing().p99
    allowed = QUOTA * (seconds + 1)  # a second's worth may come at once
    return [
        Finding(f"percent by which {delivered:,} delivered miss the quota", 100 * abs(delivered / allowed - 1), 10),
        Finding(f"a quiet tenant's p99, which is {before:.1f} beside the quota alone, ms", p99, 2 * before),
    ]


def recovery(share: float) -> list[Finding]:
    """Redis restarts under two workers and 15,000 tenants, of which one is in use."""
    with staged() as stage:
        for number in range(ceil(15_000 * share)):
            stage.backend.tenant(f"idle{number}").add("team", ["user"])
        (tenant := stage.backend.tenant("busy")).add("team", ["user"])
        node = stage.node("--workers", 2, "--drain-timeout", 1)
        (crowd := stage.crowd(node, [0])).connect([node.handshake(Client("busy", "user"))])
        sleep(5 * share)  # the workers read the tenants that have no sockets
        stage.redis.shut_down()
        stage.redis.start()
        started = monotonic()
        while not any(b'"gap"' in frame for _, frame in crowd.take()[1][0]):
            require(not crowd.dropped and monotonic() < started + 120, "The tenant in use did not come back.")
            crowd.pump()
        tenant.publish(MARK.decode(), teams=["team"])
        return [Finding("ms until the tenant in use delivers again", 1000 * (crowd.expect(1) - started), RECOVERY_MS)]


def approvals(share: float) -> list[Finding]:
    """The backend never answers about 1, 48 and 480 tenants, whose users keep sending."""
    return _beside_hanging(hanging.slowest_approval, share, "approval", APPROVAL_MS)


def webhooks(share: float) -> list[Finding]:
    """The same for their events."""
    return _beside_hanging(hanging.slowest_webhook, share, "webhook", WEBHOOK_MS)


def _beside_hanging(slowest: hanging.Trial, share: float, what: str, limit: float) -> list[Finding]:
    findings = []
    for tenants in sorted({ceil(full * share) for full in (1, 48, 480)}):
        with staged() as stage:
            seconds = uvloop.run(slowest(stage, tenants, share))
        findings.append(
            Finding(f"a quiet tenant's slowest {what} beside {tenants} that hang, ms", 1000 * seconds, limit)
        )
    return findings


NEIGHBOURS: dict[str, Callable[[float], list[Finding]]] = {
    each.__name__: each for each in (approvals, webhooks, events, ids, figures, quota, recovery)
}
