"""A tenant's usage and quota in the console, in a real browser."""

from playwright.async_api import expect

from loadtest.harness.gateway_process import API_KEY
from tests.support.browser import overflows_a_phone


async def test_an_operator_sees_usage_and_sets_a_quota(page, node, backend, acme, connect):
    await connect(node, acme, "ada")
    await acme.publish_many([{"users": ["nobody"], "data": 1}] * 1200)
    await acme.set_quota(sockets=50)
    await acme.usage()
    await page.goto(f"{node.api_url}/#key={API_KEY}&tenant={acme.name}")
    top, limits = page.locator("#usage-plot p").first, page.locator("#limits dd")
    await expect(top).to_have_text("1,200")
    await expect(page.get_by_role("img", name="Messages by UTC day")).to_be_visible()
    await page.get_by_label("Figure to plot").select_option("Peak sockets")
    await expect(top).to_have_text("1")

    await expect(limits).to_have_text(["50", "no limit"])
    await page.get_by_label("Messages a second").fill("2.5")
    await page.get_by_role("button", name="Set quota").click()
    await expect(limits).to_have_text(["50", "2.5"])
    assert ((status := await acme.status()).quota_sockets, status.quota_messages_per_second) == (50, 2.5)
    assert not await overflows_a_phone(page)

    await page.goto(f"{node.api_url}/#tenant={acme.name}-unused")
    await expect(page.locator("#usage")).to_contain_text("used nothing")
    await expect(limits).to_have_text(["no limit"] * 2)
    await expect(page.get_by_label("Messages a second")).to_have_value("")
