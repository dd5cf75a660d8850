"""A client's sends, in the order of its calls."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass, field
from itertools import islice

from gateway.client.connection import GatewayConnection
from gateway.client.received import Fields
from gateway.protocol.errors import Conflict, RateLimited, Unavailable

_MOST_IN_FLIGHT = 64


@dataclass(slots=True, eq=False)
class _QueuedSend:
    fields: Fields
    attempt: int = 0
    """The number of its latest attempt, among those of all sends."""
    turn: asyncio.Event = field(default_factory=asyncio.Event)


class Sends:
    """A send does not wait for the answer to the one before it, but names that one as `after`.

    The gateway then refuses it if that one has to be repeated, so none overtakes another.
    """

    def __init__(self, connection: GatewayConnection, timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        self._queue = deque[_QueuedSend]()
        self._attempts = 0
        self._window = _MOST_IN_FLIGHT
        """How many may be in flight. It starts from one after a refusal, so that few are sent in vain."""
        self._refusal = ""
        self._limited_until = -math.inf
        """When the rate limit allows the next durable send."""

    async def send(self, fields: Fields) -> None:
        self._queue.append(send := _QueuedSend(fields))
        try:
            await self._repeat(send)
        finally:
            self._queue.remove(send)
            self._window = min(self._window + 1, _MOST_IN_FLIGHT)
            self._give_turns()

    async def _repeat(self, send: _QueuedSend) -> None:
        now, fields = asyncio.get_running_loop().time, send.fields
        deadline, unrefused_attempts = now() + self._timeout, 0

        def build() -> Fields:
            nonlocal unrefused_attempts
            unrefused_attempts += 1
            send.attempt = self._attempts = self._attempts + 1
            self._give_turns()
            place = self._queue.index(send)
            return {**fields, "after": self._queue[place - 1].fields["id"]} if place else fields

        while True:
            send.turn.clear()
            self._give_turns()
            await send.turn.wait()
            if fields["durable"]:
                await self._connection.sleep_until(min(self._limited_until, deadline))
                if self._limited_until >= deadline:
                    refusal = RateLimited(self._refusal, max(0, self._limited_until - now()))
                    break
            try:
                return await self._connection.request(build, deadline=deadline)
            except (Conflict, RateLimited) as error:
                unrefused_attempts -= 1
                if isinstance(error, RateLimited):
                    if not fields["durable"]:
                        refusal = error
                        break
                    self._refusal, self._limited_until = str(error), now() + (error.retry_after or 1)
                self._window = 1
        # An attempt whose answer was lost may have been published, and `RateLimited` would deny that.
        raise Unavailable(f"The send was not confirmed. {refusal}") if unrefused_attempts else refusal

    def _give_turns(self) -> None:
        """A send may go if it is the first, or if the one before it has gone out since its own last attempt."""
        before = math.inf
        for send in islice(self._queue, self._window):
            if before > send.attempt:
                send.turn.set()
            before = send.attempt
