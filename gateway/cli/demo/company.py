"""The demo's made-up company."""

from gateway.sdk.tenant import Tenant

TENANT = "acme"
TERMINAL_USER = "dee"

MEMBERS = {
    "staff": ["ada", "ben", "cy", "dee"],
    "developers": ["ada", "ben", "dee"],
    "sellers": ["cy"],
    "managers": ["ada"],
}
WRITES = {"staff": ["general"], "developers": ["eng"], "sellers": ["sales"], "managers": ["leads"]}
READS = {"managers": ["sales"]}


async def load(tenant: Tenant) -> None:
    for group, users in MEMBERS.items():
        await tenant.join(group, users)
        await tenant.set_teams(group, WRITES[group] + READS.get(group, []), write=WRITES[group])
