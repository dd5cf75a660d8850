"""The demo's stand-in for a model: it streams a fixed text, and then stores what it has written as a message."""

import asyncio
import re
import uuid
from contextlib import suppress

from gateway.cli.demo.database import Database
from gateway.protocol.errors import GatewayError
from gateway.sdk.tenant import Tenant

TEXT = (
    "This answer is canned, but it arrives as a model's would, word by word. Reload the page now, or open this team "
    "as another user, and no word is missing. Take a reader's access away, and their words stop at once. "
    "When it ends, or someone cancels it, the backend stores it as an ordinary message."
)
_WORD_SECONDS = 0.12


async def stream_answer(tenant: Tenant, database: Database, team: str) -> None:
    key = uuid.uuid4().hex
    with suppress(GatewayError):  # then readers see the answer as abandoned
        async with tenant.stream_item(team, key) as answer:
            for word in re.findall(r"\S+\s*", TEXT):
                if answer.cancelled:
                    break
                answer.append(word)
                await asyncio.sleep(_WORD_SECONDS)
        ending = "cancelled" if answer.cancelled else "done"
        await database.post(tenant, team, key, {"text": answer.text, "canned": ending})
        await tenant.delete_item(team, key)
