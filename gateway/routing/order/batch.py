"""A run of a tenant's messages and events, parsed, with what it will need from Redis."""

import msgspec

from gateway.protocol import events
from gateway.protocol.errors import BadRequest
from gateway.protocol.limits import Limits
from gateway.protocol.messages import Message, parse_raw
from gateway.protocol.segments import Narrowing
from gateway.routing import metrics
from gateway.routing.meter import Meter
from gateway.routing.order.inbox import Inbox
from gateway.routing.warnings import warn
from gateway.store.presence.attachment import ATTACH_MARKER, Attachment
from gateway.store.subscriber import EventPayload

_BATCH_NARROWINGS = 500
"""A batch ends after this many different narrowings, since each costs far more than its bytes suggest."""


class Checkpoint:
    """The place at which every socket is sent the cursor, so that those who get no messages do not keep an old one."""


class Batch:
    def __init__(self, inbox: Inbox, attachment: Attachment, tenant: str, limits: Limits, meter: Meter) -> None:
        self.items: list[Message | events.ChannelEvent | Checkpoint] = []
        """In their order. An event that holds messages is followed by them."""
        self.teams: set[str] = set()
        self.narrowings: set[Narrowing] = set()
        self.segment_changes: list[events.SegmentChanged] = []
        self.marker: int | None = None
        """One of this attachment's markers ends a batch, so that nobody is admitted in the middle of one."""

        items, teams, taken, raw = self.items, self.teams, 0, 0
        for payload in inbox.oldest:
            taken += 1
            try:
                if type(payload) is EventPayload:
                    self._add_event(event := events.parse_event(payload), attachment)
                    if type(event) is events.Marker and event.number == ATTACH_MARKER:
                        meter.count_raw(raw)
                        meter.number_raw_from(event.attachment)
                        raw = 0
                else:
                    items.append(message := parse_raw(payload, limits))
                    raw += 1
                    if message.teams:
                        teams.update(message.teams)
                    if not message.narrowing:
                        continue
                    self.narrowings.add(message.narrowing)
            except (BadRequest, msgspec.DecodeError, UnicodeDecodeError) as error:
                metrics.DROPS.labels("bad_message").inc()
                warn("Dropped a bad message", tenant=tenant, cause=str(error))
            if self.marker is not None or len(self.narrowings) >= _BATCH_NARROWINGS:
                break
        inbox.drop(taken)
        meter.count_raw(raw)

    def _add_event(self, event: events.ChannelEvent, attachment: Attachment) -> None:
        self.items.append(event)
        match event:
            case events.Logged() | events.Live():
                for message in event.messages():
                    self.items.append(message)
                    self.teams.update(message.teams)
                    if message.narrowing:
                        self.narrowings.add(message.narrowing)
                if isinstance(event, events.Logged) and event.checkpoint:
                    self.items.append(Checkpoint())
            case events.TypingNotice():
                self.teams.add(event.team)
            case events.SegmentChanged():
                self.segment_changes.append(event)
            case events.Marker() if event.attachment == attachment.name:
                self.marker = event.number
