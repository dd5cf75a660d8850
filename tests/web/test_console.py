"""The console, in a real browser."""

import asyncio
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect

from gateway import Backend
from loadtest.harness.gateway_process import API_KEY, environment, run_gateway
from loadtest.harness.relay import Relay
from tests.support.browser import MARKUP, hung, overflows_a_phone, press_tab_until
from tests.support.peer import make_token, open_stream
from tests.support.waiting import eventually

SIZES = 'import("./static/console/draw.js").then(({ size }) => [0, 1023, 1536, 2_700_000].map(size))'


def panel(page, name):
    return page.get_by_role("region", name=name, exact=True)


async def find(page, kind, id):
    await page.get_by_label(f"Find a {kind}").fill(id)
    await page.keyboard.press("Enter")


async def expect_state(page, state, *names):
    for name in names:
        await expect(panel(page, name)).to_have_attribute("data-state", state)


async def test_the_demos_link_opens_it_with_the_generated_history(demo, page):
    await page.goto(demo.link("Console"))
    await page.get_by_role("button", name="generated-history").click()
    await expect(page.locator("#busiest tr").first).to_have_text("support4200")
    await expect(page.locator("#retention .share")).to_have_count(45)
    await expect(page.locator("#actives polyline")).to_have_count(3)
    assert "key" not in page.url
    assert not await overflows_a_phone(page)


async def test_an_operator_finds_things_by_typing_and_the_url_keeps_the_choice(page, node, backend, acme, connect):
    tenant, spaced = backend.tenant(acme.name + MARKUP), "two  spaces"
    users = [f"u{number}" for number in range(210, 0, -1)]
    await tenant.join(MARKUP, [MARKUP, spaced, *users])
    await tenant.grant(MARKUP, [MARKUP, *(f"team-{number}" for number in range(2000))])
    peers = await asyncio.gather(*(connect(node, tenant, user) for user in [MARKUP, *users]))
    await peers[0].request(op="enter", ref=1, team="team-1999")

    await page.goto(node.api_url)
    for key, outcome in ("wrong é", page.get_by_text("not this gateway's API key")), (API_KEY, page.locator("main")):
        await expect(page.locator("main")).to_be_hidden()
        await page.keyboard.press("Control+A")
        await page.keyboard.type(key + "\n")
        await expect(outcome).to_be_visible()
    for kind, start, id in (
        ("tenant", acme.name, tenant.name),
        ("team", "team-1999", "team-1999"),
        ("user", "two", spaced),
    ):
        await page.get_by_label(f"Find a {kind}").press_sequentially(start)
        matches = panel(page, f"{kind.title()}s").get_by_role("button")
        await expect(matches).to_have_text([id])
        await press_tab_until(page, matches)
        await page.keyboard.press("Enter")
        await expect(matches).to_have_attribute("aria-pressed", "true")

    await page.reload()
    await expect(page.locator("#online button")).to_have_text([MARKUP, *reversed(users)])
    await expect(page.locator("#online li").first).to_contain_text("1 tab here")
    await expect(page.locator("#team-rows tr").first.locator("td")).to_have_text([MARKUP, "212", "211"])
    await expect(panel(page, "Sockets")).to_contain_text("offline")
    await expect(page.locator("#user-groups li")).to_have_text([MARKUP])
    await expect(page.locator("#reason")).to_contain_text("can read team-1999")
    assert await page.locator("[data-names=user]").inner_text() == spaced
    await page.locator("#online").get_by_role("button", name="u7", exact=True).click()
    await expect(page.locator("#socket-list li")).to_have_count(1)
    await page.go_back()
    await expect(panel(page, "Sockets")).to_contain_text("offline")
    other = await page.context.new_page()
    await other.goto(f"{page.url}&key={API_KEY}")
    await tenant.leave(MARKUP, [spaced])
    for tab in page, other:
        await expect(tab.locator("#reason")).to_contain_text("cannot read team-1999")
    await other.close()
    await find(page, "team", "team-")
    await expect(panel(page, "Team")).to_contain_text("no such team")
    await expect(page.locator("#charts strong").first).not_to_have_text("0")
    await expect(page.locator("main :is(img, b)")).to_have_count(0)
    assert not await overflows_a_phone(page)


async def test_a_recent_message_is_traced_for_the_chosen_user(page, node, acme):
    await acme.add("eng", ["ada", "bob"])
    await page.goto(f"{node.api_url}/#key={API_KEY}&tenant={acme.name}")
    await expect(panel(page, "Recent messages")).to_contain_text("The log has no message.")
    await acme.set_flag("muted", ["bob"])
    await acme.publish(MARKUP + "x" * 500, teams=["eng"], unless=["flag:muted"], id=MARKUP)
    await acme.publish("lost", teams=["egn"])
    await acme.clear_flag("muted", ["bob"])
    await page.reload()
    rows, trace = page.locator("#message-rows tr"), panel(page, "Trace")
    await expect(rows).to_contain_text(["team egn", f"team eng; unless flag:mutedid {MARKUP}"])
    await rows.last.get_by_role("button").click()
    await expect(rows.last.get_by_role("button")).to_have_attribute("aria-pressed", "true")
    await expect(trace).to_contain_text("Choose a user")
    for user, verdict in ("bob", "ExcludedThe message has flag:muted in unless"), ("ada", "Entitledada could read eng"):
        await find(page, "user", user)
        await expect(trace).to_contain_text(verdict)
    await rows.first.get_by_role("button").click()
    await page.reload()
    await expect(trace).to_contain_text("no reader at all of egn")
    await expect(rows).to_have_count(2)
    await expect(page.locator("main :is(img, b)")).to_have_count(0)
    assert not await overflows_a_phone(page)

    await find(page, "team", "eng")
    await page.get_by_label("Only to the chosen team").check()
    await expect(rows).to_have_count(1)
    await acme.retract(MARKUP)
    await page.reload()
    await expect(rows).to_contain_text(["lost"])
    await expect(rows).to_have_count(1)


async def test_a_users_sockets_are_listed_from_all_nodes(page, shared_redis, node, start_node, acme, dial, connect):
    second, token = start_node(shared_redis.url, "--lease-seconds", 120), make_token(acme.name, "ada")
    plain, filtered = await connect(node, acme, "ada"), await dial(second)
    await connect(second, acme, "bob")
    await filtered.request(op="auth", token=token, tab=MARKUP, subscribe={"teams": ["doc:7"], "prefixes": ["chat:"]})
    stream = await open_stream(second, token, "tab=phone&subscribe=true")
    await page.goto(f"{node.api_url}/#key={API_KEY}&tenant={acme.name}&user=ada")
    lines, warning = page.locator("#socket-list li"), page.locator("#unanswered")
    await expect(lines).to_have_count(3)
    for title, holder, hears in (
        ("WebSocket, no tab id", node, "all the user's teams"),
        (f"WebSocket, tab {MARKUP}", second, r"doc:7 \(no access\), chat:…"),
        ("SSE, tab phone", second, "no team"),
    ):
        details = re.compile(rf"On \S+, process {holder.process.pid}, since .+\. Subscribes to {hears}\.")
        await expect(lines.filter(has_text=title)).to_contain_text(details)
    assert not await overflows_a_phone(page)

    await plain.close()
    with hung(second.process):
        await expect(lines).to_have_count(0)
        await expect(warning).to_contain_text("1 node did not answer")
        await expect(warning).to_be_visible()
    await stream.close()
    await expect(lines).to_have_count(1)
    await expect(warning).to_be_hidden()


async def test_a_test_message_shows_its_recipients_first_and_is_sent_once(page, node, backend, acme, connect):
    await acme.join("developers", ["ada", "bob"])
    await acme.grant("developers", ["eng"])
    ada, mistyped = await connect(node, acme, "ada"), f"{acme.name}x"
    await page.goto(f"{node.api_url}/#key={API_KEY}")
    answer, publish = panel(page, "Test message"), page.get_by_role("button", name="Publish")
    for tenant, kind, target, data, outcome in (
        (mistyped, "teams", "eng", "1", "Nobody would get it"),
        (acme.name, "teams", "egn", "1", "Nobody would get it"),
        (acme.name, "users", "aad", "1", "Nobody would get it"),
        (acme.name, "teams", "eng", '1, "all": true', "The data is not JSON"),
        (acme.name, "teams", "eng", "[12345678901234567890123]", "1 online and 1 offline"),
    ):
        await find(page, "tenant", tenant)
        await expect_state(page, "empty" if tenant == mistyped else "live", "Status")
        await expect(publish).to_be_hidden()
        await page.get_by_label("Kind of target").select_option(kind)
        await page.get_by_label("Data as JSON").fill(data)
        await page.get_by_label("Target", exact=True).fill(target)
        await page.keyboard.press("Enter")
        await expect(answer).to_contain_text(outcome)
    await expect(page.locator("#recipients li")).to_have_text(["ada", "bob · offline"])
    await publish.dblclick()
    await expect(answer).to_contain_text(f"Published to eng in {acme.name}, at cursor")
    assert await ada.data(acme) == [[12345678901234567890123]]
    assert mistyped not in await backend.tenants()

    await page.get_by_label("Data as JSON").fill("[" * 200 + "]" * 200)
    await page.get_by_role("button", name="Who gets it?").click()
    await publish.click()
    await expect(answer).to_contain_text("was refused.")


async def test_the_first_screen_claims_nothing_and_lists_are_quick_to_pass(page, node, acme):
    await acme.join("all", [f"u{number}" for number in range(30_000)])
    await acme.grant("all", [f"team-{number:03}" for number in range(150)])
    await acme.track(["u1", "u2"], day=datetime.now(UTC).date() - timedelta(20))
    await page.goto(f"{node.api_url}/#key={API_KEY}&tenant={acme.name}")
    await expect_state(page, "live", "Teams", "Users")
    await expect_state(page, "idle", "Team", "User", "Sockets", "Explanation", "Test message")
    await expect(page.locator("[data-state=idle] .content:visible")).to_have_count(0)
    await expect(panel(page, "Explanation")).to_contain_text("Choose a team and a user.")
    await expect(page.locator("#retention tbody td:nth-child(2)")).to_have_text(["2"])
    assert await page.evaluate(SIZES) == ["0 bytes", "1,023 bytes", "1.5 KiB", "2.6 MiB"]

    await page.get_by_role("button", name="team-000").focus()
    for key in "End", "ArrowUp", "Enter", "Home", "Tab":
        await page.keyboard.press(key)
    await expect(page.locator("[data-names=team]")).to_have_text("team-098")
    await page.keyboard.type("u12")
    await expect(page.locator("#user-list li").first).to_have_text("u12")
    await find(page, "user", "nobody")
    await expect(panel(page, "Sockets")).to_contain_text("no such user")


async def test_a_preview_stays_true_and_slow_answers_are_not_lost(page, node, acme, dial):
    await acme.add("eng", ["ada"])
    ada, held = await dial(node), asyncio.Queue()
    await ada.request(op="auth", token=make_token(acme.name, "ada"), subscribe={"prefixes": ["ops"]})
    await page.route("**/v1/node?*", held.put, times=1)
    await page.route("**/messages?*", held.put)
    await page.goto(f"{node.api_url}/#tenant={acme.name}")
    for key in "a wrong key", API_KEY:
        await page.get_by_label("API key").fill(key)
        await page.keyboard.press("Enter")
    await expect(page.locator("main")).to_be_visible()
    await (await held.get()).continue_()

    await page.get_by_label("Target", exact=True).fill("eng")
    await page.keyboard.press("Enter")
    await expect(page.locator("#recipients li")).to_have_text(["ada · not subscribed"])
    await expect(page.locator("#preview")).to_have_text("It would go to 0 online and 0 offline.")
    await ada.request(op="subscribe", ref=1, teams=["eng"])
    await expect(page.locator("#preview")).to_have_text("It would go to 1 online and 0 offline.")
    await page.get_by_role("button", name="Publish").click()
    await expect(page.locator("#publish-answer")).to_contain_text("Publishing to eng")
    await page.get_by_label("Target", exact=True).fill("ops")
    await (await held.get()).continue_()
    await expect(page.locator("#publish-answer")).to_contain_text("Published to eng")


async def test_a_failed_or_late_answer_is_never_shown_as_another(page, node, backend, acme, connect):
    other = backend.tenant(f"{acme.name}-2")
    await other.join("admins", ["cy"])
    await acme.join("developers", ["ada"])
    await acme.grant("developers", ["eng"])
    await connect(node, acme, "ada")
    await acme.track(["ada"])
    await page.goto(f"{node.api_url}/#key={API_KEY}&tenant={acme.name}&team=eng&user=ada")
    await expect_state(page, "live", "Team", "Explanation", "Activity")

    held = []
    await page.route(f"**/tenants/{acme.name}/status*", lambda route: held.append(route))
    await page.route("**/{online,stats,bob/teams/eng}?*", lambda route: route.fulfill(status=502, body="Bad gateway"))
    await expect(panel(page, "Team")).to_contain_text("HTTP 502. The last answer is")
    await find(page, "user", "bob")
    await expect_state(page, "failed", "Explanation")
    await expect(page.locator("#reason")).to_be_empty()
    await eventually(lambda: held)
    await find(page, "tenant", other.name)
    await expect_state(page, "failed", "Activity")
    await expect(page.locator("#actives polyline")).to_have_count(0)
    await expect_state(page, "live", "Status")
    await page.route(f"**/tenants/{other.name}/status*", lambda route: None)
    async with page.expect_request_finished(lambda request: request == held[0].request):
        await held[0].continue_()
    await expect(page.locator("#figures div").filter(has_text="Teams")).to_have_text("Teams0")


@pytest.fixture
def address():
    """Stays the same while the nodes behind it change."""
    with Relay(0) as relay:
        yield relay


async def test_outages_and_a_changed_key_are_shown_as_they_are(page, address, own_redis, start_node, connect, tmp_path):
    node, everything = start_node(own_redis.url, "--redis-timeout", 1), ["Tenants", "Status", "Teams", "Team"]
    address.target_port = urlsplit(node.api_url).port
    awkward = "--other's $HOME"
    link = f"http://127.0.0.1:{address.port}/#key={API_KEY}&tenant=acme&team=eng"

    async def list_tenants_now():
        await page.get_by_label("Find a tenant").blur()
        await page.get_by_label("Find a tenant").focus()

    await page.clock.install()
    await page.goto(link)
    await expect_state(page, "empty", *everything)
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        await acme.join("developers", ["ada", "bob"])
        await acme.grant("developers", ["eng"])
        await connect(node, acme, "ada")
        tenants = [acme, backend.tenant(awkward), *(backend.tenant(f"other-{number:02}") for number in range(14))]
        await asyncio.gather(*(tenant.join("developers", ["bob"]) for tenant in tenants))
        own_redis.snapshot()
        await asyncio.gather(*(tenant.leave("developers", ["bob"]) for tenant in tenants))
    await list_tenants_now()
    await expect_state(page, "live", *everything)

    with hung(own_redis.process):
        await list_tenants_now()
        await page.clock.run_for(5500)
        await expect_state(page, "failed", *everything)
        await expect(panel(page, "Team")).to_contain_text("The last answer is")
        await expect(panel(page, "Activity")).to_contain_text("The node cannot reach Redis.")
        await expect_state(page, "live", "This node")
    own_redis.process.kill()
    own_redis.process.wait()
    own_redis.start()
    await expect(page.locator("#stale")).to_contain_text("gateway acl sync", use_inner_text=True)
    await expect(page.locator("#stale")).to_be_visible()
    await list_tenants_now()
    await expect(page.locator("#more-stale")).to_have_text("and 4 more")
    await page.keyboard.type("ac")
    await expect(page.locator("#stale-list")).to_have_text("acme")
    await expect(panel(page, "Team").locator("code")).to_contain_text(["gateway acl sync"])
    await find(page, "tenant", awkward)
    await expect(page.locator("#trust-command")).to_contain_text("other")
    for name, rows in {
        "members": "user,group\ncy,admins",
        "grants": "group,team\nadmins,ops",
        "direct": "team,user\nx,cy",
    }.items():
        (tmp_path / f"{name}.csv").write_text(rows)
    for command in "#sync-command", "#trust-command":
        line = f"{shlex.quote(sys.executable)} -m {await page.locator(command).inner_text()}"
        subprocess.run(line, shell=True, check=True, cwd=tmp_path, env=environment(GATEWAY_REDIS=own_redis.url))
    async with page.expect_request(lambda call: "v1/tenants?" in call.url, timeout=15_000):  # not the one after 30 s
        await expect(page.locator("#stale")).to_be_hidden()
        run_gateway("acl", "trust", "other-00", "--redis", own_redis.url).check_returncode()
    await page.get_by_label("Find a tenant").fill("")
    await expect(page.locator("#more-stale")).to_have_text("and 2 more")
    await page.goto(link)

    with hung(node.process):
        await list_tenants_now()
        await page.clock.run_for(5500)
        await expect_state(page, "failed", "This node", *everything)
        await page.goto(link)  # pasted into the open tab, so the key's check is answered after the lock
        await page.get_by_role("button", name="Lock", exact=True).click()
        await expect(page.get_by_label("API key")).to_be_focused()
        assert await page.evaluate("() => sessionStorage.length") == 0
        assert "eng" not in await page.locator("#details [data-filled]").all_text_contents()
        checked = asyncio.create_task(page.wait_for_event("requestfinished", lambda call: "v1/node" in call.url))
    await checked
    await page.reload()
    assert await page.evaluate("() => sessionStorage.length") == 0 and "key" not in page.url

    await page.goto(link)
    await expect_state(page, "live", "This node")
    node.kill()
    await expect_state(page, "failed", "This node", "Tenants", "Activity")
    changed = start_node(own_redis.url, env={"GATEWAY_API_KEY": "another key, and long enough"})
    address.target_port = urlsplit(changed.api_url).port
    await expect(page.get_by_text("no longer accepts that key")).to_be_visible()
    changed.kill()
    await page.keyboard.type("any key\n")
    await expect(page.get_by_text("The key was not checked.")).to_be_visible()
    await expect(page.locator("main")).to_be_hidden()
