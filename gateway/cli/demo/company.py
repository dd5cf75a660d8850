"""The demo's made-up company."""

from gateway.sdk.tenant import Tenant

TENANT = "acme"
PAGE_USERS = ["ada", "ben", "cy"]
TERMINAL_USER = "dee"
TEAMS = ["general", "eng", "sales", "leads"]

MEMBERS = {
    "staff": ["ada", "ben", "cy", "dee"],
    "developers": ["ada", "ben", "dee"],
    "sellers": ["cy"],
    "managers": ["ada"],
}
WRITES = {"staff": ["general"], "developers": ["eng"], "sellers": ["sales"], "managers": ["leads"]}
READS = {"managers": ["sales"]}


async def load(tenant: Tenant) -> str:
    """Returns the cursor from before the first message."""
    cursor = await tenant.cursor()
    for group, users in MEMBERS.items():
        await tenant.join(group, users)
        await tenant.set_teams(group, WRITES[group] + READS.get(group, []), write=WRITES[group])
    await tenant.publish({"text": "Welcome! All staff can read this team."}, teams=["general"])
    await tenant.publish({"text": "The nightly build passed."}, teams=["eng"])
    await tenant.publish({"text": "A new trial has started."}, teams=["sales"])
    return cursor
