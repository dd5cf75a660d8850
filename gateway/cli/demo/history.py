"""Made-up activity for the console's plots, in a tenant of its own whose name says so."""

import random
from datetime import UTC, datetime, timedelta

from gateway.sdk.tenant import Tenant

TENANT = "generated-history"

_DAYS = 45
_MESSAGES = {"support": 420, "general": 260, "incidents": 150, "design": 90, "billing": 40}


async def generate(tenant: Tenant) -> None:
    """Users arrive each day, return less often as time goes by, and mostly rest at weekends."""
    chance, today = random.Random(1), datetime.now(UTC).date()
    arrivals: list[int] = []
    for number in range(_DAYS):
        day = today - timedelta(_DAYS - 1 - number)
        pace = 0.5 if day.weekday() >= 5 else 1
        arrivals += [number] * round(pace * (chance.randint(12, 24) + number / 2))
        active = [
            f"generated-{user}"
            for user, arrived in enumerate(arrivals)
            if arrived == number or chance.random() < pace * 0.7 / (number - arrived) ** 0.4
        ]
        await tenant.track(active, day=day)
    for team, count in _MESSAGES.items():
        await tenant.join(team, [f"generated-{user}" for user in chance.sample(range(len(arrivals)), count)])
        await tenant.grant(team, [team])
        await tenant.publish_many([{"teams": [team], "data": "generated"}] * count)
