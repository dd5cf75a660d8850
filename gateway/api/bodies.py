"""Reading and writing JSON. FastAPI's own way would rewrite a message's `data`, and is many times slower."""

from functools import cache
from typing import Any, TypeVar, cast

import msgspec
from fastapi import Request, Response

from gateway.api.context import context_of
from gateway.protocol import json
from gateway.protocol.errors import BadRequest

T = TypeVar("T")


class TooLarge(BadRequest):
    code = "too_large"


class Done(msgspec.Struct):
    """The change is complete."""


class Json(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return msgspec.json.encode(content)


async def read_bytes(request: Request) -> bytes:
    limit = context_of(request.scope).settings.max_request_bytes
    chunks: list[bytes] = []
    size = 0
    if int(request.headers.get("content-length", 0)) <= limit:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                break
            chunks.append(chunk)
        else:
            return b"".join(chunks)
    raise TooLarge(f"The request is larger than the limit (max_request_bytes) of {limit} bytes. Split it up.")


async def read_json(request: Request, kind: type[T]) -> T:
    return cast(T, json.decode(_decoder(cast(Any, kind)), await read_bytes(request), "request"))


_decoder = cache(msgspec.json.Decoder)
