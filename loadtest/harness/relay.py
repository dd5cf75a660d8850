"""A TCP relay on loopback that can cut, stall and delay what passes through it."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self


class Pipe:
    """One direction of a connection."""

    def __init__(self) -> None:
        self.held = b""
        """What it has read and not passed on."""
        self.passed = 0
        self._open = threading.Event()
        self._open.set()

    def stall(self) -> None:
        """Passes nothing on, not even the end of the connection, until `resume`."""
        self._open.clear()

    def resume(self) -> None:
        self._open.set()

    def wait(self) -> None:
        self._open.wait()


class Connection:
    def __init__(self, relay: "Relay", client: socket.socket, server: socket.socket) -> None:
        self.requests, self.replies = Pipe(), Pipe()
        self.is_subscriber = False
        self._relay = relay
        self._ends = client, server
        self._active_at = time.monotonic()

    def stall(self) -> None:
        self.requests.stall()
        self.replies.stall()

    def resume(self) -> None:
        self.requests.resume()
        self.replies.resume()

    def cut(self) -> None:
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.resume()

    def run(self) -> None:
        client, server = self._ends
        with client, server:
            replies = _in_background(self._pump, server, self.replies, client)
            self._pump(client, self.requests, server)
            replies.join()

    def _pump(self, source: socket.socket, pipe: Pipe, sink: socket.socket) -> None:
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with suppress(OSError):
            while chunk := self._read(source):
                self.is_subscriber |= b"\r\nSUBSCRIBE\r\n" in chunk
                pipe.held = chunk
                time.sleep(self._relay.delay)
                pipe.wait()
                sink.sendall(chunk)
                pipe.held, pipe.passed = b"", pipe.passed + len(chunk)
        pipe.wait()
        # Only this direction ends, so that the other can still deliver what it holds.
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _read(self, source: socket.socket) -> bytes:
        while limit := self._relay.idle_timeout:
            source.settimeout(limit / 10)
            with suppress(TimeoutError):
                source.recv(1, socket.MSG_PEEK)
                break
            if time.monotonic() - self._active_at > limit:
                self.cut()
        chunk, self._active_at = source.recv(1 << 18), time.monotonic()
        return chunk


class Relay:
    """Works in threads, so it goes on while its owner blocks. With `idle_timeout` it cuts quiet connections."""

    def __init__(self, target_port: int, idle_timeout: float | None = None) -> None:
        self.target_port = target_port
        self.idle_timeout = idle_timeout
        self.delay = 0.0
        """Seconds added in each direction."""
        self.refusing = False
        self.accepted = 0
        self._stalling = False
        self._connections = set[Connection]()
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        _in_background(self._accept)

    @property
    def connections(self) -> list[Connection]:
        with self._lock:
            return [*self._connections]

    def cut(self) -> None:
        for connection in self.connections:
            connection.cut()

    def stall(self) -> None:
        """Silences the connections that are open, and those that are made before `heal`."""
        self._stalling = True
        for connection in self.connections:
            connection.stall()

    def heal(self) -> None:
        """Ends every fault. What was held is delivered now, even if its sender has gone."""
        with self._lock:
            self._stalling, self.refusing, self.delay = False, False, 0.0
        for connection in self.connections:
            connection.resume()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client:
            if self.refusing:
                return
            connection = Connection(self, client, socket.create_connection(("127.0.0.1", self.target_port)))
            with self._lock:
                self.accepted += 1
                self._connections.add(connection)
                if self._stalling:
                    connection.stall()
            connection.run()
            with self._lock:
                self._connections.remove(connection)


def _in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
