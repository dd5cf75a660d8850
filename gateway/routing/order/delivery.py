"""Queuing each message of a batch for its recipients, and applying each event at its place among them."""

from collections.abc import Collection, Generator, Iterator
from typing import Protocol

import msgspec

from gateway.protocol import events, frames
from gateway.protocol.errors import Unavailable
from gateway.protocol.frames import Close, Payload
from gateway.protocol.messages import Message
from gateway.protocol.recipients import Copies, Parts, RecipientRule
from gateway.routing import metrics
from gateway.routing.audiences.cache import Audiences
from gateway.routing.catchup.gaps import gap
from gateway.routing.catchup.replay import Replay
from gateway.routing.meter import Meter
from gateway.routing.order.access import AccessUpdates
from gateway.routing.order.batch import Batch, Checkpoint
from gateway.routing.sockets import Fanout, Socket
from gateway.store.presence.attachment import Attachment

_MESSAGES_PER_STEP = 32
_DELIVERIES_PER_STEP = 5000
_NO_DATA = msgspec.Raw()


class Restarted(Unavailable):
    """What the pipeline knows no longer holds, though Redis is in order."""


class Observer(Protocol):
    """What a pipeline tells the features that are built on its order."""

    def apply(self, event: events.ChannelEvent) -> Iterator[None]: ...

    def sent(self, parts: Parts[Socket]) -> None: ...

    def end_lost(self, socket: Socket, deltas: list[events.Delta]) -> None: ...

    def readmitted(self, socket: Socket, revoked: Collection[str]) -> None: ...


class Delivery:
    def __init__(
        self,
        attachment: Attachment,
        audiences: Audiences,
        access: AccessUpdates,
        replay: Replay,
        observer: Observer,
        fanout: Fanout,
        meter: Meter,
    ) -> None:
        self.cursor = str(attachment.seen.cursor)
        """Every durable message up to here has been queued for the live sockets."""
        self._attachment = attachment
        self._rule = RecipientRule(audiences.of, audiences.roster, audiences.segments.narrow)
        self._roster, self._segments = audiences.roster, audiences.segments
        self._replay = replay
        self._access = access
        self._observer = observer
        self._fanout = fanout
        self._meter = meter

    def route(self, batch: Batch) -> Iterator[None]:
        """Yields between short steps. All of a message's recipients get it in one step."""
        broadcast, of_one_target, frame = self._fanout.broadcast, self._rule.of_one_target, frames.message
        unite = self._unite_with_copies if self._roster.replayed else self._rule.unite
        routed = delivered = size = 0
        step_ends = _DELIVERIES_PER_STEP
        try:
            for item in batch.items:
                if type(item) is not Message:
                    yield from self._apply(item)
                    continue
                parts = of_one_target(item) or (yield from unite(item))
                for team, sockets, skipped in parts:
                    if count := len(sockets) - len(skipped) if skipped else len(sockets):
                        payload = self._gap_for(item) if item.unreadable else frame(item, team)
                        broadcast(sockets, payload, skipped)
                        delivered += count
                        size += count * len(payload.json)
                if item.notify_offline:
                    self._observer.sent(parts)
                if item.cursor:
                    self.cursor = item.cursor
                routed += 1
                if (
                    delivered > step_ends
                    or not routed % _MESSAGES_PER_STEP
                    or item.narrowing
                    or not item.has_one_target
                ):
                    step_ends = delivered + _DELIVERIES_PER_STEP
                    yield
        finally:  # an event may end the pipeline in the middle of a batch
            if routed:
                metrics.MESSAGES.inc(routed)
                self._meter.count_deliveries(delivered, size)

    def _unite_with_copies(self, message: Message) -> Generator[None, None, Parts[Socket]]:
        """The copies go first, so a client that has the message's cursor has them too."""
        copies: Copies[Socket] = []
        parts = yield from self._rule.unite(message, copies)
        for team, sockets in copies:
            if not message.unreadable and (open_sockets := self._roster.sockets & sockets):
                self._fanout.broadcast(open_sockets, payload := frames.message(message, team, repeat="copy"))
                self._meter.count_deliveries(len(open_sockets), len(open_sockets) * len(payload.json))
        return parts

    def _gap_for(self, message: Message) -> Payload:
        return gap("expired", message.cursor) if message.cursor else gap("link", self.cursor)

    def _apply(self, item: object) -> Iterator[None]:
        seen = self._attachment.seen
        match item:
            case events.AnyEvent() if item.epoch != seen.epoch:
                raise Restarted("Redis has lost the tenant, and begun it anew.")
            case events.Logged():
                if (item.first, item.previous_tag) != (seen.seq + 1, seen.tag):
                    raise Restarted("Redis has lost messages from the log.")
                seen.seq, seen.tag = item.last, item.tag
            case events.TypingNotice():
                notice = Message(_NO_DATA, [item.team], exclude=[item.user, *item.exclude])
                for _, sockets, skipped in (yield from self._rule.unite(notice)):
                    if self._roster.userless:  # a notice names a user, and is not for visitors
                        sockets = self._roster.with_user.intersection(sockets)
                    self._fanout.broadcast(sockets, frames.typing(item.team, item.user), skipped)
            case Checkpoint():
                self._fanout.broadcast(self._roster.sockets, frames.pong(self.cursor))
            case events.AccessChanged() | events.SegmentChanged() | events.Kicked() | events.Withdrawn():
                if item.previous != seen.change:
                    raise Restarted("Redis has lost changes of access.")
                seen.change = item.stamp
                if isinstance(item, events.Kicked):
                    yield from self._kick(item.user)
                elif isinstance(item, events.SegmentChanged):
                    yield from self._segments.apply(item)
                    yield from self._replay.note_segments(item.deltas)
                elif isinstance(item, events.AccessChanged) and not seen.stale:
                    yield from self._observer.apply(item)
                    yield from self._access.apply(item.deltas)
            case events.MirroredChange() if item.server != self._attachment.server:
                pass
            case (
                events.PresenceChanged() | events.HereChanged() | events.ConfirmationsWanted() | events.SocketsWanted()
            ):
                yield from self._observer.apply(item)
            case events.ItemsChanged() | events.ItemsDropped() | events.ItemsRead():
                yield from self._observer.apply(item)
            case events.Restart() if item.attachment in (None, self._attachment.name):
                raise Restarted("Another process announced a reset, or took this node for dead.")
        yield

    def _kick(self, user: str | None) -> Iterator[None]:
        # Sockets in the lobby are left alone: their admission comes later in the order, and checks their token.
        roster = self._roster
        for socket in [*roster.sockets] if user is None else roster.sockets_of([user]):
            socket.close(Close.KICKED, "Disconnected by the backend.")
            yield
