"""The inbox's order, account and bounds across its chunks, against a plain queue."""

import asyncio
import random
import time
from collections import deque

import pytest

from gateway.protocol.errors import Unavailable
from gateway.protocol.limits import KIB, MIB
from gateway.routing.order.inbox import Backlog, Inbox


@pytest.mark.parametrize("seed", range(3))
async def test_payloads_leave_in_order_and_each_wakes_an_idle_reader(seed):
    rng, backlog, queue = random.Random(seed), Backlog(1024 * MIB, 1000), deque()
    inbox = Inbox(backlog)
    for _ in range(300):
        waiting = None if queue else asyncio.create_task(inbox.wait())
        await asyncio.sleep(0)
        for _ in range(rng.randint(1, 8)):
            queue.append(payload := rng.randbytes(8) * rng.choice([0, 1, 50 * KIB]))
            inbox.put(payload, time.monotonic())
        await asyncio.sleep(0)
        assert not waiting or waiting.done()
        while queue and rng.random() < 0.8:
            taken = inbox.oldest[: rng.randint(1, len(inbox.oldest))]
            assert taken == [queue.popleft() for _ in taken]
            inbox.drop(len(taken))
        assert bool(inbox.chunks) == bool(queue)
        assert backlog.size == inbox.size == sum(len(payload) + 128 for payload in queue)


def test_lag_is_that_of_the_oldest_chunk():
    inbox, now = Inbox(Backlog(1024 * MIB, 1000)), time.monotonic()
    for payload in b"late", b"late too":
        inbox.put(payload, now - 2000)
    inbox.drop(1)
    inbox.put(b"fresh", now)
    inbox.drop(1)
    inbox.check()

    late = Inbox(Backlog(1024 * MIB, 1000))
    late.put(bytes(2 * MIB), now - 2000)
    late.put(b"fresh", now)
    with pytest.raises(Unavailable, match="max_lag"):
        late.check()


def test_a_full_backlog_sheds_the_largest_inbox_and_frees_its_share():
    backlog = Backlog(4 * MIB, 1000)
    large, small = Inbox(backlog), Inbox(backlog)
    for inbox in [large] * 7 + [small, large, small]:
        inbox.put(bytes(MIB // 2), time.monotonic())
    with pytest.raises(Unavailable, match="max_backlog_bytes"):
        large.check()
    small.check()
    assert not large.chunks and len(small.oldest) == 2 and backlog.size == small.size
