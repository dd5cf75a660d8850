"""Why a user can or cannot read a team."""

import pytest

from loadtest.harness.gateway_process import run_gateway


@pytest.fixture
async def company(acme):
    await acme.join("developers", ["ada", "bob"])
    await acme.join("leads", ["ada"])
    await acme.join("sales", ["cy", "dee"])
    await acme.leave("sales", ["dee"])
    await acme.grant("developers", ["eng"])
    await acme.grant("leads", ["eng"], write=True)


@pytest.mark.parametrize(
    ("user", "team", "read", "write", "reason"),
    [
        ("ada", "eng", True, True, "ada can read and write eng through leads, and read it through developers."),
        ("bob", "eng", True, False, "bob can read eng through developers, but not write to it."),
        ("cy", "eng", False, False, "they are in sales, and the team is granted to developers, leads."),
        ("dee", "eng", False, False, "they are in no group, and the team is granted to developers, leads."),
        ("Ada", "eng", False, False, "the tenant has no such user. Ids are compared exactly."),
        ("ada", "ops", False, False, "the tenant has no such team. Ids are compared exactly."),
    ],
)
async def test_each_answer_has_its_reason(acme, company, user, team, read, write, reason):
    explanation = await acme.explain(user, team)
    assert (explanation.read, explanation.write) == (read, write)
    assert explanation.reason.endswith(reason)


async def test_the_groups_are_listed(acme, company):
    explanation = await acme.explain("ada", "eng")
    assert explanation.through == explanation.groups == explanation.granted_to == ["developers", "leads"]
    assert explanation.write_through == ["leads"]


async def test_asking_creates_no_tenant(acme, backend):
    assert not (await acme.explain("ada", "eng")).read
    assert acme.name not in await backend.tenants()


async def test_a_damaged_bitmap_is_named_as_the_cause(shared_redis, acme, company):
    shared_redis.client.delete(f"teams:{{{acme.name}}}:eng")
    explanation = await acme.explain("bob", "eng")
    assert not explanation.read and "acl verify --repair" in explanation.reason


async def test_the_command_prints_the_reason(shared_redis, acme, company):
    await acme.join("developers", ["zoë"])
    result = run_gateway(
        "acl", "explain", acme.name, "zoë", "eng", "--redis", shared_redis.url, PYTHONIOENCODING="ascii"
    )
    assert result.stdout == "zo\\xeb can read eng through developers, but not write to it.\n"
