"""The demo's chat page, in the words of someone who uses it."""

from playwright.async_api import expect


class Window:
    def __init__(self, page, user):
        self.root = page.get_by_role("region", name=user, exact=True)
        self.field = self.root.get_by_label("Message", exact=True)
        self.online = self.root.get_by_role("switch")
        self.mute = self.root.get_by_label("Mute")
        self.present = self.root.locator(".presence > *")
        self.obstacle = self.root.get_by_role("status")
        self.note = self.root.locator(".note")
        self.timeline = self.root.get_by_role("log")
        self.lines = self.timeline.locator("p")

    def group(self, name):
        return self.root.get_by_role("checkbox", name=name)

    def tab(self, team):
        return self.root.get_by_role("radio", name=team if team.startswith("@") else f"#{team}")

    async def open(self, team):
        await self.tab(team).check()

    async def say(self, team, text):
        await self.open(team)
        await expect(self.obstacle).to_be_empty()
        await self.type_and_send(text)
        await expect(self.line(text).get_by_role("button", name="Delete")).to_be_visible()

    async def type_and_send(self, text):
        await self.field.fill(text)
        await self.field.press("Enter")

    def line(self, text):
        return self.timeline.get_by_role("listitem").filter(has_text=text)

    async def sees(self, text):
        await expect(self.timeline.get_by_text(text, exact=True)).to_have_count(1)

    async def press(self, button, text):
        await self.line(text).get_by_role("button", name=button).click()

    async def shows(self, *texts):
        await expect(self.lines).to_have_text([*texts])
