"""The fair pool, against rules that are written out on plain lists."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from gateway.scheduling.backoff import Backoff
from gateway.scheduling.pool import FairPool, PoolFull


@dataclass(eq=False)
class Call:
    tenant: str
    user: str
    task: asyncio.Task


def begin(pool, tenant, user=""):
    return Call(tenant, user, asyncio.create_task(pool.acquire(tenant, user)))


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


def count(calls, tenant, user=None):
    return sum(call.tenant == tenant and user in (None, call.user) for call in calls)


@pytest.mark.parametrize("seed", range(30))
async def test_any_history_keeps_the_bounds_and_the_shares(seed):
    chance = random.Random(seed)
    size, max_waiting, per_user = chance.choice([1, 2, 5, 16, 40]), chance.choice([0, 3, 20]), chance.choice([1, 3, 99])
    pool, held, waiting = FairPool(size, max_waiting=max_waiting, per_user=per_user), [], []

    def may_start(call):
        rank = count(held, call.tenant) + 1
        return len(held) < size / rank.bit_length() and count(held, call.tenant, call.user) < per_user

    for _ in range(300):
        action = chance.random()
        if action < 0.6:
            waiting.append(begin(pool, chance.choice("aaaabbcde"), chance.choice("xxxyz")))
        elif action < 0.9 and held:
            done = held.pop(chance.randrange(len(held)))
            pool.release(done.tenant, done.user)
        elif waiting:
            waiting.pop(chance.randrange(len(waiting))).task.cancel()
        await settle()
        for call in [call for call in waiting if call.task.done() and call.task.exception()]:
            assert isinstance(call.task.exception(), PoolFull) and len(waiting) == max_waiting + 1
            assert count(waiting, call.tenant) == max(count(waiting, other.tenant) for other in waiting)
            own = [other for other in waiting if other.tenant == call.tenant]
            assert count(own, call.tenant, call.user) == max(Counter(other.user for other in own).values())
            assert call is [other for other in own if other.user == call.user][-1]
            waiting.remove(call)
        while started := [call for call in waiting if call.task.done()]:
            call = min(started, key=lambda c: (count(held, c.tenant), count(held, c.tenant, c.user)))
            rivals = [other for other in waiting if may_start(other)]
            assert count(held, call.tenant) == min(count(held, other.tenant) for other in rivals)
            own = [other for other in rivals if other.tenant == call.tenant]
            assert count(held, call.tenant, call.user) == min(count(held, call.tenant, other.user) for other in own)
            assert call is next(other for other in own if other.user == call.user)
            waiting.remove(call)
            held.append(call)
        assert not any(map(may_start, waiting))
        assert (pool.held, pool.waiting) == (len(held), len(waiting)) and len(waiting) <= max_waiting

    for call in waiting:
        call.task.cancel()
    for call in held:  # some of these slots go to callers whose cancellation is still on its way
        pool.release(call.tenant, call.user)
    await settle()
    assert (pool.held, pool.waiting, pool._shares) == (0, 0, {})


@pytest.mark.parametrize(("size", "share"), [(1, 1), (4, 2), (32, 8), (100, 20), (1000, 127)])
async def test_the_share_of_a_tenant_that_is_alone(size, share):
    pool = FairPool(size, max_waiting=0)
    await asyncio.gather(*(pool.acquire("acme") for _ in range(200)), return_exceptions=True)
    assert pool.held == share


async def test_tenants_that_never_let_go_leave_room_until_they_are_half_as_many_as_the_slots():
    pool = FairPool(100, max_waiting=0)
    for tenant in range(50):
        await asyncio.gather(*(pool.acquire(str(tenant)) for _ in range(30)), return_exceptions=True)
    await pool.acquire("quiet")


async def test_equals_take_turns():
    pool, order = FairPool(1), []

    async def work(tenant, user):
        async with pool.slot(tenant, user):
            order.append(tenant + user)
            await asyncio.sleep(0)

    await asyncio.gather(*(work(*caller) for caller in ["ax"] * 4 + ["ay"] * 2 + ["bx"] * 2))
    assert order == ["ax", "ax", "bx", "ay", "bx", "ax", "ay", "ax"]


def test_pauses_double_to_their_bound_and_start_again():
    backoff = Backoff(0.5, 60)
    for _ in range(2):
        delays = [backoff.next_delay() for _ in range(1100)]
        tops = [0.5, 1, 2, 4, 8, 16, 32] + [60] * 1093
        assert all(top / 2 <= delay <= top for delay, top in zip(delays, tops, strict=True))
        assert len(set(delays)) > 1000
        backoff.reset()
