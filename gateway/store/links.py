"""The open links to a set of Redis servers."""

import asyncio
from collections import defaultdict
from typing import Any

from gateway.store.address import Address
from gateway.store.link import Link, LinkLost


class Links:
    """One link per server and lane. A command that blocks has a lane of its own, so that it delays no other."""

    def __init__(self, options: dict[str, Any], deadline: float, role: str = "Redis") -> None:
        self.options = options
        self.deadline = deadline
        self._role = role
        self._open: dict[tuple[Address, str], Link] = {}
        self._opening: defaultdict[tuple[Address, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failures: dict[tuple[Address, str], LinkLost] = {}

    async def get(self, address: Address, lane: str = "") -> Link:
        key = address, lane
        if (link := self._open.get(key)) and not link.lost:
            return link
        known_failure = self._failures.get(key)
        async with self._opening[key]:
            if (link := self._open.get(key)) and not link.lost:
                return link
            # Callers who waited for an attempt share its failure, instead of each taking a turn to time out.
            if (failure := self._failures.get(key)) and failure is not known_failure:
                raise LinkLost(*failure.args)
            try:
                link = self._open[key] = await Link.open(address, self.options, self.deadline, self._role)
            except LinkLost as error:
                self._failures[key] = error
                raise
            return link

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
