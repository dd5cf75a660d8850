"""Who was active when, judged by plain sets, on a Redis whose clock the tests turn."""

import random
from collections import Counter, defaultdict
from datetime import date, datetime, timedelta

import pytest

from gateway import Backend, BadRequest
from gateway.protocol.stats import Actives, Churn, Cohort, TeamFigures
from tests.support.clocked_redis import ClockedRedis
from tests.support.indexes import scatter
from tests.support.waiting import eventually, settles_on

NEW_YEAR = date(2032, 1, 1)
PATIENT_LEASE = ("--lease-seconds", 10**7)
"""So that a turn of the clock does not make the node attach again, which would count its users anyway."""


@pytest.fixture
def redis():
    with ClockedRedis("2031-12-31 12:00") as server:
        yield server


@pytest.fixture
async def tenant(redis):
    async with Backend(redis.url) as backend:
        yield backend.tenant("acme")


async def dailies(tenant, days):
    return [actives.daily for actives in (await tenant.stats(days=days)).actives]


class History:
    def __init__(self, active, today, among):
        self.today = today
        self.active = {day: users & among for day, users in active.items() if (today - day).days < 90}

    def during(self, days, last):
        return set().union(*(self.active.get(last - timedelta(age), ()) for age in range(days)))

    def actives(self, day):
        return Actives(day, *(len(self.during(days, day)) for days in (1, 7, 30)))

    def cohort(self, day):
        new = self.during(1, day) - self.during(90, day - timedelta(1))
        later = (day + timedelta(days) for days in range((self.today - day).days + 1))
        return Cohort(day, len(new), [len(new & self.during(1, other)) for other in later])

    def churn(self, days):
        before = self.during(days, self.today - timedelta(days))
        return Churn(days, len(before), len(before - self.during(days, self.today)))


@pytest.mark.parametrize(("seed", "span"), [(0, 70), (1, 5000), (2, 900_000), (3, 3_000_000)])
async def test_reports_agree_with_sets(redis, tenant, seed, span):
    pick, users = random.Random(seed), [f"user-{number}" for number in range(60)]
    await scatter(redis, tenant, users, sorted(pick.sample(range(span), len(users))))
    team = set(pick.sample(users, 25))
    await tenant.join("developers", team)
    await tenant.grant("developers", ["eng"])

    active = defaultdict(set)
    # Over the turn of a day and a year, a leap day, and until the first days have expired.
    for today in (NEW_YEAR + timedelta(days) for days in (-1, 0, 1, 60, 89)):
        redis.set_clock(f"{today} 12:00")
        for _ in range(25):
            day = today - timedelta(pick.choice([0, pick.randrange(10), pick.randrange(90), 89]))
            # Only the first few users, so that the days' bitmaps differ in length.
            some = pick.choices(users[: pick.randrange(1, len(users) + 1)], k=pick.randrange(6))
            await tenant.track(some, day=None if day == today else day)
            active[day].update(some)

        for subject, among in (None, set(users)), ("eng", team), ("unheard-of", set()):
            history, days = History(active, today, among), pick.choice([1, 30, 60])
            dates = [today - timedelta(age) for age in reversed(range(days))]
            stats = await tenant.stats(days=days, team=subject)
            assert stats.actives == [*map(history.actives, dates)]
            assert stats.retention == [*map(history.cohort, dates)]
            assert stats.churn == [history.churn(7), history.churn(30)]
        for days in 1, 2, 7, 90:
            recent = History(active, today, team).during(days, today)
            assert set((await tenant.recipients(teams=["eng"], only=[f"active:{days}d"])).offline) == recent
            assert set((await tenant.recipients(teams=["eng"], unless=[f"active:{days}d"])).offline) == team - recent


async def test_sockets_count_on_every_day_that_they_are_open(redis, tenant, start_node, connect):
    node = start_node(redis.url, *PATIENT_LEASE)
    await tenant.join("developers", ["ada", "bob", "cy"])
    await tenant.grant("developers", ["eng"])
    ada, bob = await connect(node, tenant, "ada"), await connect(node, tenant, "bob")
    await (await connect(node, tenant, "cy")).close()
    await settles_on(lambda: tenant.online("eng"), ["ada", "bob"])
    assert await dailies(tenant, 2) == [0, 3]

    redis.set_clock("2032-01-01 00:00:01")
    await settles_on(lambda: dailies(tenant, 2), [3, 2])
    redis.set_clock("2032-01-02 00:00:01")
    await bob.close()  # before the node has noticed the new day
    await settles_on(lambda: tenant.online("eng"), ["ada"])
    await settles_on(lambda: dailies(tenant, 3), [3, 2, 2])
    redis.set_clock("2032-01-03 00:00:01")
    await settles_on(lambda: dailies(tenant, 4), [3, 2, 2, 1])
    assert await ada.frames(tenant) == []

    node.kill()
    redis.set_clock("2032-01-04 00:00:01")
    assert await dailies(tenant, 5) == [3, 2, 2, 1, 0]


async def test_a_place_that_expires_by_the_clock_is_not_served_from_the_cache(redis, tenant, start_node, connect):
    ada = await connect(start_node(redis.url, *PATIENT_LEASE), tenant, "ada")
    await tenant.set_place("ada", 13.4, 52.5, seconds=3600)
    await tenant.set_place("bob", 13.4, 52.5, seconds=9000)
    for moment, expected in ("12:30", [1]), ("13:30", []):
        redis.set_clock(f"2031-12-31 {moment}")
        await tenant.publish(1, all=True, only=["near:13.4,52.5,1km"])
        assert await ada.data(tenant) == expected
    redis.set_clock("2031-12-31 15:00")
    assert redis.client.keys("place*") == []


async def test_activity_and_figures_are_kept_for_90_days(redis, tenant):
    await tenant.track(["ada"])
    await tenant.publish(1, teams=["eng"])
    await tenant.stats()
    redis.set_clock(f"{NEW_YEAR + timedelta(88)} 23:00")
    assert (await tenant.recipients(all=True, only=["active:90d"])).offline == ["ada"]
    assert len(redis.client.keys("active:*") + redis.client.keys("team-*")) == 2
    redis.set_clock(f"{NEW_YEAR + timedelta(89)} 00:00:01")
    assert redis.client.keys("active:*") + redis.client.keys("team-*") == []


@pytest.mark.parametrize("day", [NEW_YEAR, NEW_YEAR - timedelta(91), datetime(2031, 12, 31), "2031-12-31", 0])
async def test_only_a_day_that_is_kept_can_be_tracked(redis, tenant, day):
    with pytest.raises(BadRequest):
        await tenant.track(["ada"], day=day)
    assert await dailies(tenant, 1) == [0]
    assert redis.client.keys() == []


async def test_the_busiest_teams_add_up_over_days(redis, tenant):
    pick, teams, counts = random.Random(0), [f"team-{number}" for number in range(1500)], []
    for moment in "2031-12-31 12:00", "2032-01-01 12:00", "2032-01-03 12:00":
        redis.set_clock(moment)
        targets = [pick.choices(teams, k=pick.choice([1, 2, 1000])) for _ in range(30)]
        await tenant.publish_many({"teams": named, "data": 1} for named in targets)
        counts.append(Counter(team for named in targets for team in set(named)))
    for days, total in (1, counts[2]), (3, counts[1] + counts[2]), (30, sum(counts, Counter())):
        expected = [TeamFigures(team, total[team], 0) for team in sorted(total, key=lambda t: (-total[t], t))[:20]]
        assert (await tenant.stats(days=days, top=20)).busiest_teams == expected
        assert (await tenant.stats(days=days, team=expected[3].team)).busiest_teams == [expected[3]]


async def test_each_durable_message_is_counted_once(acme, node, other_node, connect):
    await acme.join("developers", ["ada", "bob", "cy"])
    await acme.grant("developers", ["eng", "ops"], write=True)
    await acme.publish(1, teams=["eng", "ops"], id="first")
    await acme.publish(1, teams=["eng", "ops"], id="first")
    await acme.publish(1, teams=["eng"], durable=False)
    sends = [("ada", node, True), ("ada", other_node, True), ("bob", node, True), ("cy", node, False)]
    for user, on, durable in sends:
        peer = await connect(on, acme, user)
        await peer.send(op="send", ref=1, teams=["eng"], durable=durable, data=1)
        await peer.until("ok")

    async def busiest():
        return (await acme.stats()).busiest_teams

    await settles_on(busiest, [TeamFigures("eng", 4, 2), TeamFigures("ops", 1, 0)])


async def test_an_erased_users_closing_socket_does_not_count_them_again(acme, node, connect):
    ada = await connect(node, acme, "ada")
    await connect(node, acme, "bob")
    await acme.erase_user("ada")
    assert await ada.close_code() == 4403

    async def is_offline():
        return (await acme.status()).online == 1

    await eventually(is_offline)
    assert (await acme.stats()).actives[-1].monthly == 1
