"""The life of a connection."""

from enum import Enum, auto


class State(Enum):
    HANDSHAKE = auto()
    ANONYMOUS = auto()
    VERIFYING = auto()
    """Its token's key is being fetched."""
    ADMITTING = auto()
    LIVE = auto()
    CLOSING = auto()
    CLOSED = auto()


class Event(Enum):
    UPGRADED = auto()
    KEY_NEEDED = auto()
    AUTHENTICATED = auto()
    ADMITTED = auto()
    CLOSE = auto()
    LOST = auto()


_OPEN = (State.HANDSHAKE, State.ANONYMOUS, State.VERIFYING, State.ADMITTING, State.LIVE)

TRANSITIONS: dict[tuple[State, Event], State] = {
    (State.HANDSHAKE, Event.UPGRADED): State.ANONYMOUS,
    (State.ANONYMOUS, Event.KEY_NEEDED): State.VERIFYING,
    (State.ANONYMOUS, Event.AUTHENTICATED): State.ADMITTING,
    (State.VERIFYING, Event.AUTHENTICATED): State.ADMITTING,
    (State.ADMITTING, Event.ADMITTED): State.LIVE,
    (State.LIVE, Event.ADMITTED): State.LIVE,  # again after each break in the Redis link
    **{(state, Event.CLOSE): State.CLOSING for state in _OPEN},
    **{(state, Event.LOST): State.CLOSED for state in (*_OPEN, State.CLOSING)},
}
