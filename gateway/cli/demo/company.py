"""The demo's made-up company."""

from gateway.cli.demo.database import Database
from gateway.sdk.tenant import Tenant

TENANT = "acme"
PAGE_USERS = ["ada", "ben", "cy"]
TERMINAL_USER = "dee"
TEAMS = ["general", "eng", "sales", "leads"]
PUBLIC_PREFIX = "public:"
PUBLIC_TEAM = f"{PUBLIC_PREFIX}status"
WEEK = 7 * 24 * 3600

MEMBERS = {
    "staff": ["ada", "ben", "cy", "dee"],
    "developers": ["ada", "ben", "dee"],
    "sellers": ["cy"],
    "managers": ["ada"],
}
WRITES = {"staff": ["general"], "developers": ["eng"], "sellers": ["sales"], "managers": ["leads"]}
READS = {"managers": ["sales"]}
FIRST_MESSAGES = {
    "general": "Welcome! All staff can read this team.",
    "eng": "The nightly build passed.",
    "sales": "A new trial has started.",
    PUBLIC_TEAM: "All systems are working.",
}


async def load(tenant: Tenant, database: Database) -> None:
    for group, users in MEMBERS.items():
        await tenant.join(group, users)
        await tenant.set_teams(group, WRITES[group] + READS.get(group, []), write=WRITES[group])
    for team, text in FIRST_MESSAGES.items():
        await database.post(tenant, team, f"first-{team}", {"text": text})
