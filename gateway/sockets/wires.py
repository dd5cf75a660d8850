"""The library's protocol objects, lent to a connection only while it is in the middle of something.

Between frames they are all alike, and one would be a third of an idle socket's memory.
"""

import logging

from websockets.frames import Frame
from websockets.protocol import State
from websockets.server import ServerProtocol

# At debug level the library logs frames, and the first one holds the token.
SILENT = logging.Logger("gateway.websocket", logging.CRITICAL)

PING = b"\x89\x00"
_MASK_BYTES = 4


class Wires:
    def __init__(self, max_frame_bytes: int) -> None:
        self._max_frame_bytes = max_frame_bytes
        self._spare: ServerProtocol | None = None

    def borrow(self) -> ServerProtocol:
        wire, self._spare = self._spare, None
        return wire or ServerProtocol(state=State.OPEN, max_size=self._max_frame_bytes, logger=SILENT)

    def give_back(self, wire: ServerProtocol) -> None:
        """Only one that is open and has parsed whole messages from all that it was fed."""
        if self._spare:
            discard(wire)
        else:
            self._spare = wire


def discard(wire: ServerProtocol) -> None:
    wire.parser.close()  # it refers back to its protocol, which would leave both to the cycle collector


def least_size(frame: Frame) -> int:
    """The fewest bytes in which a client can have sent the frame."""
    size = len(frame.data)
    return (2 if size < 126 else 4 if size < 65536 else 10) + _MASK_BYTES + size
