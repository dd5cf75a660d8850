"""What the residents do in turn, besides getting and sending messages. Each ends by checking every socket."""

import asyncio
from contextlib import suppress

from gateway import RateLimited
from loadtest.chaos.items import stored_items
from loadtest.soak.residents import AMPLE_QUOTA, LOBBY, PADDING, PUBLIC, TEAMS, USERS, Feature, Residents

_AUTHOR = "departed"


async def items(residents: Residents, number: int) -> None:
    """Observers stay until they lose the team."""
    for resident in residents.all:
        team = residents.random.choice(TEAMS)
        answer = await residents.ask(resident, "observe", team=team)
        residents.expect((answer["op"] == "ok") == (team in residents.teams_of(resident.user)), "a wrong observe")
    for team in TEAMS:
        await residents.call("set_item", team, f"job {number % 50}", str(number), 20)
        await residents.call("delete_item", team, f"job {residents.random.randrange(50)}")
    await residents.check("an item")
    for team in TEAMS:
        await _check_items(residents, team)


async def answers(residents: Residents, number: int) -> None:
    """A resident comes in mid-answer, and half of the time cancels it."""
    tenant, key, late = residents.tenant, f"answer {number}", residents.random.choice(residents.all)
    async with tenant.stream_item(LOBBY, key) as answer:
        answer.append(PADDING)
        await residents.ask(late, "observe", team=LOBBY)
        if cancels := residents.random.random() < 0.5:
            await residents.ask(late, "cancel", team=LOBBY, key=key)
        for word in range(10):
            answer.append(f"{word}… ")
            await asyncio.sleep(0.01)
    await residents.check("an answer")
    whole = {"key": key, "data": None, "text": answer.text, "status": "cancelled" if cancels else "done"}
    residents.expect(late.items[LOBBY].get(key) == whole, "an answer was not shown as it was written")
    await _check_items(residents, LOBBY)
    await tenant.delete_item(LOBBY, key)


async def retractions(residents: Residents, number: int) -> None:
    team, cursor = residents.random.choice(TEAMS), await residents.tenant.cursor()
    await residents.call("publish", {"teams": [team], "id": f"m{number}", "data": "regretted"})
    await residents.check("a message to retract", "regretted", residents.hearers(team))
    await residents.call("retract", f"m{number}")
    await residents.check("a retraction", {"retracted": f"m{number}"}, residents.hearers(team))
    await _check_withdrawn(residents, cursor, "regretted")


async def erasings(residents: Residents, _: int) -> None:
    tenant, cursor = residents.tenant, await residents.tenant.cursor()
    await tenant.set_item(LOBBY, "status", "private", author=_AUTHOR)
    await tenant.publish("private", teams=[LOBBY], author=_AUTHOR)
    await residents.check("an author's message", "private", residents.all)
    await residents.call("erase_user", _AUTHOR)
    await residents.check("an erasing")
    residents.expect("status" not in await stored_items(tenant, LOBBY), "an erased user's item stayed")
    await _check_items(residents, LOBBY)
    await _check_withdrawn(residents, cursor, "private")


async def flags(residents: Residents, number: int) -> None:
    """The flag is cleared at once, which must not change who gets the message."""
    tenant, flagged = residents.tenant, residents.random.sample(USERS, 4)
    await tenant.set_flag("chosen", flagged)
    await tenant.publish({"number": number}, teams=[LOBBY], only=["flag:chosen"])
    await tenant.clear_flag("chosen", flagged)
    await residents.check("a message to a flag", {"number": number}, [r for r in residents.all if r.user in flagged])


async def visitors(residents: Residents, number: int) -> None:
    """No resident has named the public team."""
    await residents.tenant.set_item(PUBLIC, "state", number)
    async with residents.visitor() as visitor:
        residents.expect(await visitor.observe(PUBLIC) == [{"key": "state", "data": number}], "a visitor's wrong items")
        await residents.tenant.publish("for users", teams=[LOBBY])
        await residents.check("a message beside a visitor", "for users", residents.all)
        await residents.tenant.publish("for anyone", teams=[PUBLIC])
        while "data" not in (frame := await anext(visitor)):
            pass
    residents.expect(frame["data"] == "for anyone", "a visitor got a message for users")
    await residents.check("a public message")


async def quotas(residents: Residents, _: int) -> None:
    """A batch is taken whole, and leaves a debt of a minute. Then the ample quota returns."""
    tenant = residents.tenant
    await tenant.set_quota(messages_per_second=1)
    await tenant.publish_many([{"teams": ["unread"], "data": 0}] * 61)
    with suppress(RateLimited):
        await tenant.publish("past the quota", teams=[LOBBY])
    await tenant.set_quota(**AMPLE_QUOTA)
    await residents.check("a message past the quota")


FEATURES: list[Feature] = [items, answers, retractions, erasings, flags, visitors, quotas]


async def _check_items(residents: Residents, team: str) -> None:
    """An item may expire at any time, so only a reading that holds on both sides of the look counts."""
    stored = await stored_items(residents.tenant, team)
    await residents.check("a look at items")
    if await stored_items(residents.tenant, team) == stored:
        is_true = all(each.items.get(team, stored) == stored for each in residents.all)
        residents.expect(is_true, "an observer had other items than Redis")
    outsiders = [each for each in residents.all if team not in residents.teams_of(each.user)]
    residents.expect(not any(team in each.items for each in outsiders), "a socket observed a team that it had lost")


async def _check_withdrawn(residents: Residents, cursor: str, data: object) -> None:
    replayed = await residents.replay(residents.random.choice(residents.all).user, cursor)
    residents.expect(data not in replayed, "a withdrawn message was replayed")
