"""A client's sends, in the order of its calls."""

import asyncio
import math

from gateway.client.connection import GatewayConnection
from gateway.client.received import Fields
from gateway.protocol.errors import RateLimited, Unavailable


class Sends:
    """Only one send is under way at a time, so none overtakes another that has to be repeated."""

    def __init__(self, connection: GatewayConnection, timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        self._turn = asyncio.Lock()
        self._refusal = ""
        self._limited_until = -math.inf
        """When the rate limit allows the next durable send."""

    async def send(self, fields: Fields) -> None:
        now = asyncio.get_running_loop().time
        deadline, unrefused_attempts = now() + self._timeout, 0

        def build() -> Fields:
            nonlocal unrefused_attempts
            unrefused_attempts += 1
            return fields

        async with self._turn:
            while True:
                if fields["durable"]:
                    await self._connection.sleep_until(min(self._limited_until, deadline))
                    if self._limited_until >= deadline:
                        refusal = RateLimited(self._refusal, max(0, self._limited_until - now()))
                        break
                try:
                    return await self._connection.request(build, deadline=deadline)
                except RateLimited as error:
                    unrefused_attempts -= 1
                    if not fields["durable"]:
                        refusal = error
                        break
                    self._refusal, self._limited_until = str(error), now() + (error.retry_after or 1)
        # An attempt whose answer was lost may have been published, and `RateLimited` would deny that.
        raise Unavailable(f"The send was not confirmed. {refusal}") if unrefused_attempts else refusal
