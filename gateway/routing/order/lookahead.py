"""Finding the changes of flags and buckets that Redis has made, and the pipeline has yet to reach."""

from contextlib import suppress

import anyio.lowlevel
import msgspec

from gateway.protocol import events
from gateway.routing.order.inbox import Inbox
from gateway.store.recovery.states import Seen
from gateway.store.subscriber import EventPayload


class Lookahead:
    """It looks at each of the inbox's payloads at most once, and only if Redis is ahead by such a change."""

    def __init__(self, inbox: Inbox, seen: Seen) -> None:
        self._inbox = inbox
        self._seen = seen
        self._position = 0
        self._last = ""

    def note(self, changes: list[events.SegmentChanged]) -> None:
        """These have left the inbox in a batch."""
        for change in changes:
            self._last = max(self._last, change.stamp, key=events.stamp_order)

    async def read(self, stamp: str) -> list[events.SegmentChanged]:
        """See `ReadAhead`. It waits for a change that is still on its way from Redis."""
        inbox, found = self._inbox, list[events.SegmentChanged]()
        self._position = max(self._position, inbox.dropped)
        while events.stamp_order(stamp) > max(map(events.stamp_order, (self._seen.change, self._last))):
            inbox.check()
            if not (payloads := inbox.peek(self._position)):
                await inbox.wait()
                continue
            self._position += len(payloads)
            for payload in payloads:
                if type(payload) is EventPayload and events.is_segment_change(payload):
                    with suppress(msgspec.DecodeError, UnicodeDecodeError):  # its batch will drop it
                        if isinstance(change := events.parse_event(payload), events.SegmentChanged):
                            found.append(change)
            self.note(found[-1:])
            await anyio.lowlevel.checkpoint()
        return found
