"""A link that subscribes to one channel."""

from collections.abc import Callable

from gateway.redis.link import Link


class ChannelLink(Link):
    """Set `on_message`, then call `SUBSCRIBE` or `SSUBSCRIBE`."""

    on_message: Callable[[bytes], None]

    def _answer(self, reply: object) -> None:
        match reply:
            case [b"message" | b"smessage", _, bytes(payload)]:
                self.on_message(payload)
            case [b"sunsubscribe", *_]:
                self.close("the channel's slot has moved")
            case _:
                super()._answer(reply)
