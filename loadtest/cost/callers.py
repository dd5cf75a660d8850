"""Connections that make their next request as soon as the last has had all its effects."""

import select
import socket
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic

from loadtest.generator.wire import Handshake
from loadtest.measuring.machine import SetupError

PATIENCE_SECONDS = 30


@dataclass
class _Party:
    """Connections that hear one another, such as a team's."""

    callers: list[tuple[int, socket.socket]]
    awaited: int = 0


class Callers:
    def __init__(self, port: int, parties: Iterable[tuple[Sequence[Handshake], int]]) -> None:
        """Takes the handshakes of each party, and how many of them call. The others only listen."""
        self._parties: list[_Party] = []
        self._links: dict[int, tuple[socket.socket, _Party]] = {}
        self._poll = select.epoll()
        for handshakes, callers in parties:
            links = [self._connect(port, handshake) for handshake in handshakes]
            self._parties.append(party := _Party([(len(self._parties), link) for link in links[:callers]]))
            self._links |= {link.fileno(): (link, party) for link in links}

    def _connect(self, port: int, handshake: Handshake) -> socket.socket:
        link = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        for request, answer in handshake:
            link.sendall(request)
            heard = b""
            while answer not in heard:
                heard += _read(link)
        link.settimeout(None)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._poll.register(link, select.EPOLLIN)
        return link

    def close(self) -> None:
        self._poll.close()
        for link, _ in self._links.values():
            link.close()

    def call_for(self, seconds: float, request: Callable[[int], bytes], effects: dict[bytes, int]) -> int:
        """Returns the number of calls. `request` takes a party's number.

        A call is over when its party has received each of the `effects` so many times.
        """
        end, calls, each, chunk = monotonic() + seconds, 0, sum(effects.values()), b""
        tails = dict.fromkeys(self._links, b"")  # an effect may begin in one read and end in the next
        longest = max(map(len, effects))

        def call(party: _Party) -> None:
            nonlocal calls
            calls += len(party.callers)
            party.awaited = each * len(party.callers)
            for number, link in party.callers:
                link.sendall(request(number))

        for party in self._parties:
            call(party)
        busy = len(self._parties)
        while busy:
            if not (ready := self._poll.poll(PATIENCE_SECONDS)):
                raise SetupError(f"{busy} of {calls} calls did not have their effects. Last heard: {chunk[-300:]!r}")
            for descriptor, _ in ready:
                link, party = self._links[descriptor]
                chunk = (tail := tails[descriptor]) + _read(link)
                tails[descriptor] = chunk[-longest:]
                party.awaited -= (heard := sum(chunk.count(effect) - tail.count(effect) for effect in effects))
                if party.awaited < 0:
                    raise SetupError(f"A call had more effects than it should: {chunk[-300:]!r}")
                if heard and not party.awaited:
                    if monotonic() < end:
                        call(party)
                    else:
                        busy -= 1
        return calls


def _read(link: socket.socket) -> bytes:
    if chunk := link.recv(1 << 16):
        return chunk
    raise SetupError("The node closed a caller's connection.")
