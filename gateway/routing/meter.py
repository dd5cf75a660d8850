"""Counting what a tenant uses on this node."""

from gateway.routing import metrics
from gateway.routing.recovery.shards import Shard
from gateway.store.activity.figures import Tally
from gateway.store.presence.attachment import Attachment
from gateway.store.store import TenantScope


class Meter:
    """Lasts as long as one pipeline."""

    def __init__(self, scope: TenantScope, shard: Shard, attachment: Attachment) -> None:
        self._figures, self._tenant, self._shard, self._attachment = scope.store.figures, scope.name, shard, attachment
        self.number_raw_from(attachment.name)

    def count_deliveries(self, count: int, size: int) -> None:
        if count:
            metrics.DELIVERIES.inc(count)
            tally = self._tally()
            tally.deliveries += count
            tally.bytes += size

    def number_raw_from(self, attachment: str) -> None:
        """Every attached node hears an attachment begin, so all give the raw messages after it the same numbers."""
        self._raw_since, self._raw = attachment, 0

    def count_raw(self, count: int) -> None:
        if count:
            self._tally().count_raw(self._raw_since, self._raw, self._raw + count)
            self._raw += count

    def _tally(self) -> Tally:
        return self._figures.tally(self._tenant, self._attachment.seen.epoch, self._shard.day)
