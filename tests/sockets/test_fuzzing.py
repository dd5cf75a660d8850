"""Seeded mutations of good input. A parser may refuse them, but must not fail."""

import asyncio
import hmac
import json
import random
import time
from collections import Counter
from contextlib import suppress

import jwt
from jwt.utils import base64url_encode
from websockets.frames import Frame, Opcode

from gateway import BadRequest, Limits
from gateway.protocol import frames, messages, requests
from gateway.sockets.auth import Authenticator
from gateway.sockets.encodings import sse_event
from gateway.sockets.settings import TokenSettings
from loadtest.harness.gateway_process import SECRET
from tests.support.peer import make_token

REQUESTS = [
    b'{"op":"auth","ref":"r","token":"t","cursor":"c","tab":"k","subscribe":{"teams":["eng",7],"prefixes":["e"]}}',
    b'{"op":"send","ref":1,"teams":["eng"],"id":"m","durable":false,"data":{"text":["a",1.5,null]}}',
    b'{"op":"subscribe","ref":1,"teams":["eng"],"prefixes":["e"],"cursor":"00000000000000000000000000"}',
    b'{"op":"unsubscribe","ref":1,"teams":["eng"],"prefixes":["e"]}',
    b'{"op":"watch","ref":1,"team":"eng","users":["ada",7]}',
    b'{"op":"enter","ref":1,"team":"eng","state":{"x":1}}',
    b'{"op":"exit","ref":1,"team":"eng"}',
    b'{"op":"typing","ref":1,"team":"eng"}',
    b'{"op":"confirm","ref":1,"number":1}',
]
MESSAGES = [
    b'{"teams":["eng",7],"users":["ada"],"all":true,"exclude":[7],"id":"m","tab":"k","data":{"a":[1e5,"b"]}}',
    b'{"teams":["eng"],"only":["flag:a","near:13.4,52.5,5km"],"unless":["bucket:x=b","active:7d"],"data":1}',
]
VALUES = [
    *b'null true 0 -1 1.5 1e999 "" [] {} [[]] [null] "\\ud83d" "\\u0000" "\\"" "{" 9223372036854775808'.split(),
    *(b"9" * 5000, b'"%b"' % (b"\xc3\xa9" * 200), b"[" * 2000 + b"]" * 2000),
]
PIECES = [*(bytes([byte]) for byte in b'\x00\r\n\xff\xc3 ",:[]{}\\-.9e'), b"\\u", b"\\udc00", b"nan", b"9" * 400]


def mutate(rng, original):
    """Replaces one JSON value by an odd one, or else a few bytes."""
    colons = [place + 2 for place in range(len(original)) if original.startswith(b'":', place)]
    if colons and rng.random() < 0.6:
        start = rng.choice(colons)
        with suppress(ValueError):
            return (
                original[:start]
                + rng.choice(VALUES)
                + original[json.JSONDecoder().raw_decode(original.decode(), start)[1] :]
            )
    mutant = bytearray(original)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(mutant) + 1)
        mutant[start : start + rng.randrange(3)] = rng.choice(PIECES)
    return bytes(mutant)


def is_json(payload):
    return json.loads(payload.decode(), parse_int=str, parse_constant=int)


def test_the_request_parser():
    rng, accepted = random.Random(1), 0
    for _ in range(10_000):
        request = requests.parse_request(mutate(rng, rng.choice(REQUESTS)), 128)
        if isinstance(request, requests.Malformed):
            assert is_json(frames.error(request.ref, "bad_request", request.cause).json)
        else:
            accepted += 1
            with suppress(BadRequest):
                assert not isinstance(request, requests.Auth) or requests.parse_login(request)
    assert accepted > 1000


def test_the_message_parsers():
    rng, accepted = random.Random(1), 0
    for parse in [messages.parse_raw, messages.parse_message] * 5000:
        try:
            message = parse(mutate(rng, rng.choice(MESSAGES)), Limits())
        except BadRequest as error:
            assert str(error).encode()
            continue
        accepted += 1
        message.sender, message.cursor = "ada", "c0"
        payload = frames.message(message, next(iter(message.teams), None))
        id_line, data_line, blank = sse_event(payload).splitlines()
        assert (id_line, is_json(data_line[6:]), blank) == (b"id: c0", is_json(payload.json), b"")
    assert accepted > 1000


async def test_a_session_answers_every_mutated_request(shared_redis, acme, start_node, dial):
    await acme.join("writers", ["ada"])
    await acme.grant("writers", ["eng"], write=True)
    node, rng = start_node(shared_redis.url, "--max-frames", 10**6), random.Random(1)
    ada = await dial(node, max_queue=None)
    await ada.send(op="auth", token=make_token(acme.name, "ada"), subscribe={})
    owed = []
    for ref in range(1500):
        text = mutate(rng, rng.choice(REQUESTS).replace(b'"ref":1', b'"ref":%d' % ref)).decode(errors="ignore")
        request = requests.parse_request(text.encode(), 128)
        if request.ref is None and isinstance(request, requests.Typing | requests.Enter):
            continue  # these are answered only if they fail
        await ada.socket.send(text)
        if not isinstance(request, requests.Confirm):
            owed.append(request)
    await ada.send(op="unwatch", team="eng", ref="last")
    answered = []
    while (frame := is_json((await ada.socket.recv()).encode())).get("ref") != "last":
        if frame["op"] in ("ok", "error"):
            answered.append(str(frame.get("ref")))
    assert len(owed) > 1000 and Counter(answered) == Counter(str(request.ref) for request in owed)


async def test_the_socket_port_outlives_mutated_bytes(shared_redis, acme, start_node):
    node, rng, token = start_node(shared_redis.url), random.Random(1), make_token(acme.name, "ada").encode()
    upgrade = (
        b"GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n"
    )
    parts = [Frame(Opcode.TEXT, b'{"op":"auth",', fin=False), Frame(Opcode.PING, b"p")]
    parts += [Frame(Opcode.CONT, b'"token":"t"}'), Frame(Opcode.PONG, bytes(8)), Frame(Opcode.CLOSE, b"\x03\xe8")]
    talk = b"".join(
        bytes([frame.fin << 7 | frame.opcode, 0x80 | len(frame.data), 0, 0, 0, 0]) + frame.data for frame in parts
    )
    bearer = b"Host: a\r\nAuthorization: Bearer %b\r\n\r\n" % token
    kinds = [
        lambda: mutate(rng, upgrade) + talk,
        lambda: upgrade + mutate(rng, talk),
        lambda: upgrade + bytes([0xC1, 0x88]) + rng.randbytes(12),
        lambda: mutate(rng, b"GET /sse?tab=k&team=e&prefix=%41&confirm=true HTTP/1.1\r\nLast-Event-ID: c\r\n") + bearer,
        lambda: mutate(rng, b"POST /sse HTTP/1.1\r\nContent-Length: 13\r\n") + bearer + b'{"op":"ping"}',
        lambda: mutate(
            rng, b"HEAD /healthz HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"
        ),
    ]
    for _ in range(150):
        for kind in kinds:
            reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
            writer.write(kind())
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(0.005):
                    await reader.read(1)
            writer.close()
    assert node.is_ready() and "Traceback" not in node.log


def test_no_mutated_token_passes_that_pyjwt_would_refuse():
    authenticator, rng = Authenticator(TokenSettings()), random.Random(1)
    authenticator.use_keys({"GATEWAY_JWT_SECRET": SECRET})
    now, accepted = int(time.time()), 0
    claims = b'{"sub":"ada","tenant":"acme","nbf":%d,"iat":%d,"exp":%d,"name":"Ada"}' % (now, now, now + 3600)
    for _ in range(3000):
        parts = [b'{"alg":"HS256","kid":"k","typ":"JWT"}', claims, None]
        if (place := rng.randrange(3)) < 2:
            parts[place] = mutate(rng, parts[place]).replace(b"9" * 5000, b"9")  # PyJWT cannot read that number
        signed = b".".join(map(base64url_encode, parts[:2]))
        signature = hmac.digest(SECRET.encode(), signed, "sha256")
        token = (signed + b"." + base64url_encode(mutate(rng, signature) if place == 2 else signature)).decode()
        with suppress(BadRequest):
            identity = authenticator.verify(token)
            accepted += 1
            assert identity.user == str(
                jwt.decode(token, SECRET, ["HS256"], options={"verify_sub": False}, leeway=10)["sub"]
            )
    assert accepted > 100
