"""Retracting a client's message with an empty and a full log, and erasing a user who wrote a tenth of that log."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator
from functools import partial

from gateway.protocol.limits import Limits, Rate
from gateway.store.messages.publishing import Sender, prepare, publish_one
from loadtest.interfaces.scene import DATA, Case, Scene
from loadtest.measuring.machine import require
from loadtest.measuring.tables import Row

_FULL = 100_000
"""What the log and the events hold by default. A smaller tenant gets one message for each user."""
_USERS = 10
_PER_ENTRY = 20


async def withdrawal(scene: Scene, seconds: float) -> AsyncIterator[Row]:
    tenant, ids = scene.backend.tenant("withdrawing"), itertools.count()
    size, sent = min(scene.stage.model.workload.users, _FULL), list[int]()

    async def send(count: int) -> None:
        """As a node would. Sends that come together share an entry of the log."""
        sent[:] = itertools.islice(ids, count)
        posts = [(prepare({"teams": ["t"], "id": id, "data": DATA}, Limits()), str(id % _USERS)) for id in sent]
        await asyncio.gather(
            *(publish_one(tenant.scope, post, Sender(user, time.time(), Rate(_FULL, 1))) for post, user in posts)
        )

    async def retract() -> None:
        require(await tenant.retract(sent[-1], sent[-1] % _USERS), "The retraction found no message.")

    async def measure(case: Case, seconds: float) -> Row:
        scene.stage.longest_command_ms()
        return await scene.measure(case, seconds) | {"longest command ms": scene.stage.longest_command_ms()}

    await tenant.add("t", range(_USERS), write=True)
    await send(1)
    await retract()  # which loads the scripts
    yield await measure(Case("retract, empty log and events", retract, partial(send, 1)), seconds)
    await tenant.set_retention(messages=size)
    await tenant.set_event_retention(count=size)
    for _ in range(size // _PER_ENTRY):
        await send(_PER_ENTRY)
    yield await measure(Case("retract, full log and events", retract, partial(send, 1)), seconds)
    yield await measure(
        Case(f"retract, full, one of {_PER_ENTRY} in an entry", retract, partial(send, _PER_ENTRY)), seconds
    )
    yield await measure(Case("erase a user", partial(tenant.erase_user, 0), items=size // _USERS), 0)
    await tenant.erase()
