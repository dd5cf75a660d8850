"""Thousands of client sockets in one thread: messages are counted on all, and kept with their times on a sample."""

import select
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from time import monotonic

import numpy as np

from loadtest.generator.model import Integers
from loadtest.generator.wire import CLOSE, END_OF_HEADERS, MARK, EventReader, FrameReader, Handshake, pong
from loadtest.measuring.machine import SetupError, require

CONNECTING_AT_ONCE = 256
HANDSHAKE_SECONDS = 30
TICK_SECONDS = 0.002
SWEEP_SECONDS = 0.25  # a socket outside the sample is read only this often, which saves system calls
PONG_SECONDS = 20
PATIENCE_SECONDS = 5.0  # what has not come after this much silence is lost
LINGER_SECONDS = 0.05  # to hear what comes after all that was owed
OVERLAP = len(MARK) - 1
_UPGRADED, _STREAMING = b"HTTP/1.1 101", b"HTTP/1.1 200"
_BIND_ADDRESS_NO_PORT = 24  # Linux's option, which Python names only from 3.12


@dataclass(slots=True)
class Receiver:
    link: socket.socket
    count: int = 0
    tail: bytes | bytearray = bytes(OVERLAP)  # the end of the last read, where a mark may have begun
    chunks: list[tuple[float, bytes]] = field(default_factory=list)
    frames: FrameReader | EventReader = field(default_factory=FrameReader)


class Crowd:
    def __init__(self, port: int, sample: Iterable[int], source: str | None = None) -> None:
        """`source` is a loopback address of its own, for when one address would run out of ports."""
        self.dropped = 0  # sockets that the server closed
        self.received = 0
        self._port = port
        self._source = source
        self._sample = set(sample)
        self._receivers: list[Receiver] = []
        self._by_descriptor: dict[int, Receiver] = {}
        self._timed, self._counted = select.epoll(), select.epoll()
        self._buffer = bytearray(1 << 20)
        self._room = memoryview(self._buffer)[OVERLAP:]
        self._next_tick = self._next_pong = monotonic()
        self._pongs = 0

    def __len__(self) -> int:
        return len(self._receivers)

    def close(self) -> None:
        for receiver in self._receivers:
            receiver.link.close()
        self._timed.close()
        self._counted.close()

    def connect(self, handshakes: Iterable[Handshake]) -> None:
        """Opens a socket for each handshake, and returns when the server has accepted them all."""
        waiting = iter(handshakes)
        greetings: dict[int, Iterator[bool]] = {}
        with select.epoll() as poll:
            while True:
                for handshake in islice(waiting, CONNECTING_AT_ONCE - len(greetings)):
                    link = socket.socket()
                    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # no TIME_WAIT
                    if self._source:
                        link.setsockopt(socket.IPPROTO_IP, _BIND_ADDRESS_NO_PORT, 1)
                        link.bind((self._source, 0))
                    link.connect(("127.0.0.1", self._port))
                    poll.register(link, select.EPOLLIN)
                    greetings[link.fileno()] = self._greet(link, handshake)
                    next(greetings[link.fileno()])
                if not greetings:
                    return
                if not (ready := poll.poll(HANDSHAKE_SECONDS)):
                    raise SetupError(f"The server left {len(greetings)} handshakes unanswered.")
                for descriptor, _ in ready:
                    if not next(greetings[descriptor], False):
                        poll.unregister(descriptor)
                        del greetings[descriptor]

    def _greet(self, link: socket.socket, handshake: Handshake) -> Iterator[bool]:
        """Goes through a handshake, yielding whenever it needs the socket to be readable."""
        receiver = self._by_descriptor[link.fileno()] = Receiver(link)
        timed = len(self._receivers) in self._sample
        self._receivers.append(receiver)
        heard = b""
        for request, answer in handshake:
            link.sendall(request)
            while answer not in heard:
                yield True
                heard += (chunk := link.recv(65536))
                if not chunk or not any(heard.startswith(status[: len(heard)]) for status in (_UPGRADED, _STREAMING)):
                    raise SetupError(f"The server refused a client: {heard[-300:]!r}")
        receiver.count, receiver.tail = heard.count(MARK), heard[-OVERLAP:]  # a replay may come with the welcome
        self.received += receiver.count
        if heard.startswith(_STREAMING):
            receiver.frames = EventReader()
        if timed:
            receiver.chunks.append((monotonic(), heard.partition(END_OF_HEADERS)[2]))
        (self._timed if timed else self._counted).register(link, select.EPOLLIN)

    def pump(self, hurry: bool = False) -> None:
        """Reads the sample at once, and a slice of the other sockets in each tick. In a `hurry` it never waits."""
        for descriptor, _ in self._timed.poll(0 if hurry else TICK_SECONDS, len(self._sample) + 1):
            receiver = self._by_descriptor[descriptor]
            size = self._read(receiver)
            receiver.chunks.append((monotonic(), bytes(self._room[:size])))
        if (now := monotonic()) >= self._next_tick or hurry:
            self._next_tick = max(self._next_tick + TICK_SECONDS, now - SWEEP_SECONDS)
            # epoll hands out ready sockets in turn, so none is starved.
            for descriptor, _ in self._counted.poll(0, int(len(self._receivers) * TICK_SECONDS / SWEEP_SECONDS) + 8):
                self._read(self._by_descriptor[descriptor])
            self._keep_alive(now)
            self._next_tick = min(self._next_tick, now + TICK_SECONDS)

    def send(self, number: int, frames: bytes) -> None:
        with suppress(OSError):  # reading finds out that the socket is gone
            self._receivers[number].link.sendall(frames)

    def leave(self) -> None:
        """Closes every WebSocket in good order, and waits for the server to hang up."""
        for number in range(len(self)):
            self.send(number, CLOSE)
        while self.dropped < len(self):
            self.pump(hurry=True)

    def pump_for(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        while monotonic() < deadline:
            self.pump()

    def drain(self, owed: int, linger: float = LINGER_SECONDS, hurry: bool = True) -> None:
        heard_at = monotonic()
        while monotonic() - heard_at < (PATIENCE_SECONDS if self.received < owed else linger):
            before = self.received
            self.pump(hurry)
            if self.received > before:
                heard_at = monotonic()

    def expect(self, each: int | Integers) -> float:
        """Returns the time by which each socket had exactly so many messages."""
        self.drain(int(np.broadcast_to(each, len(self)).sum()), linger=0)
        heard, counts = monotonic(), self.take()[0]
        require((counts == each).all(), f"{(counts != each).sum():,} sockets got too few messages, or too many.")
        return heard

    def _read(self, receiver: Receiver) -> int:
        try:
            size = receiver.link.recv_into(self._room)
        except ConnectionError:
            size = 0
        if not size:
            self.dropped += 1
            receiver.link.close()
        buffer = self._buffer
        buffer[:OVERLAP] = receiver.tail
        count = buffer.count(MARK, 0, OVERLAP + size)
        receiver.tail = buffer[size : size + OVERLAP]
        receiver.count += count
        self.received += count
        return size

    def _keep_alive(self, now: float) -> None:
        """Sends unasked pongs, since the server's pings are not parsed and it would take the sockets for dead."""
        for _ in range(4):
            if now >= self._next_pong and self._receivers:
                if isinstance(self._receivers[number := self._pongs % len(self._receivers)].frames, FrameReader):
                    self.send(number, pong())
                self._pongs += 1
                self._next_pong += PONG_SECONDS / len(self._receivers)

    def take(self) -> tuple[Integers, dict[int, list[tuple[float, bytes]]]]:
        """Since the last call: each socket's count of messages, and the sample's frames with their times."""
        counts = np.array([receiver.count for receiver in self._receivers], np.int64)
        frames = {}
        for number, receiver in enumerate(self._receivers):
            receiver.count = 0
            if number in self._sample:
                frames[number] = list(receiver.frames.read(receiver.chunks))
                receiver.chunks.clear()
        self.received = 0
        return counts, frames
