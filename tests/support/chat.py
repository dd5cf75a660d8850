"""The demo's chat page, in the words of someone who uses it."""

from playwright.async_api import expect


class Window:
    def __init__(self, page, user):
        self.root = page.get_by_role("region", name=user, exact=True)
        self.field = self.root.get_by_label("Message")
        self.online = self.root.get_by_role("switch")
        self.mute = self.root.get_by_label("Mute")
        self.present = self.root.locator(".presence span")
        self.timeline = self.root.get_by_role("log")

    def group(self, name):
        return self.root.get_by_role("checkbox", name=name)

    async def open(self, team):
        await self.root.get_by_role("radio", name=f"#{team}").check()

    async def say(self, team, text):
        await self.open(team)
        await expect(self.field).to_be_enabled()
        await self.field.fill(text)
        await self.field.press("Enter")
        await self.sees(text)

    async def sees(self, text):
        await expect(self.timeline.get_by_text(text, exact=True)).to_have_count(1)

    async def texts(self):
        return await self.timeline.locator("p").all_text_contents()
