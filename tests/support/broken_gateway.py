"""`python -m tests.support.broken_gateway DEFECTS serve …` runs the gateway with defects patched in.

DEFECTS is JSON: each user's defect by its name here, and under "all" those of the whole node. So one run shows many.
"""

import asyncio
import json
import sys
import threading
import time
from contextlib import suppress

import redis

from gateway import SyncBackend, Unavailable
from gateway.cli import main
from gateway.protocol import frames
from gateway.protocol.errors import Forbidden
from gateway.protocol.events import Logged
from gateway.protocol.subscriptions import UNFILTERED
from gateway.routing.audiences import segments
from gateway.routing.catchup import replay
from gateway.routing.catchup.replay import Replay
from gateway.routing.items import Items
from gateway.routing.order.access import AccessUpdates
from gateway.sockets.encodings import CACHES, EncodingCache
from gateway.sockets.publisher import Publisher
from gateway.sockets.session import Session


def wrap(owner, name, replacement):
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: replacement(original, *arguments, **options))


# Defects of one socket's frames. Each makes a function from a frame to the frames that are sent instead.


def sends_twice(_):
    return lambda frame: [frame] * (2 if "data" in frame else 1)


def forges_senders(_):
    return lambda frame: [frame | {"from": "u15"} if "from" in frame else frame]


def hides_gaps(_):
    return lambda frame: [frame | {"op": "pong"} if frame["op"] == "gap" else frame]


def hides_retractions(_):
    return lambda frame: [frame | {"op": "pong"} if frame["op"] == "retracted" else frame]


def hides_write_access(_):
    return lambda frame: [frame | {"writable": []}]


def invents_gaps(_):
    return lambda frame: [frame, {"op": "gap", "reason": "link"}] if "data" in frame else [frame]


def resets_and_repeats(_):
    return lambda frame: [frame, {"op": "gap", "reason": "reset"}, frame] if "data" in frame else [frame]


def drops_sockets(session):
    asyncio.get_running_loop().call_later(0.3, session.close, frames.Close.TRY_AGAIN, "For no reason.")
    return lambda frame: [frame]


def tells_access_late(_):
    held = []

    def send(frame):
        held.append(frame)
        if "data" not in frame and frame["op"] != "welcome":
            return []
        sent, held[:] = [frame, *held[:-1]], []
        return sent

    return send


def withholds_what_precedes_a_removal(_):
    held = []

    def send(frame):
        sent = [message for message in held if message["team"] not in frame.get("revoked", ())]
        held[:] = [frame] if "team" in frame and "data" in frame else []
        return sent if held else [*sent, frame]

    return send


# Defects of routing, for the sockets of one user.


def break_routing(defect_of):
    def log_in(original, session, identity, login):
        defect = defect_of.get(identity.user)
        if defect == "mixes_up_tabs":
            login = login._replace(tab="right" if login.tab == "left" else "left")
        elif defect == "ignores_filters":
            login = login._replace(filter=UNFILTERED)
        elif defect in globals():
            change, encode = globals()[defect](session), session.encode
            session.encode = lambda payload: b"".join(
                encode(frames.Payload(json.dumps(frame).encode(), frame.get("cursor", "")))
                for frame in change(json.loads(payload.json))
            )
            CACHES[session.encode] = EncodingCache(session.encode)
        original(session, identity, login)

    def begin(original, self, listener, cursor, head, teams, answer=None, checked=()):
        defect = None if answer else defect_of.get(listener.socket.identity.user)
        if defect == "expires_every_cursor":
            listener.socket.send(frames.gap("expired", str(head)))
        elif defect != "never_replays":
            original(self, listener, cursor, head, teams, answer, checked)

    def finish(original, self, owed, payloads):
        is_backwards = defect_of.get(owed.listener.socket.identity.user) == "replays_backwards"
        original(self, owed, payloads[::-1] if is_backwards else payloads)

    def apply_to(original, self, listener, deltas):
        is_deaf = defect_of.get(listener.socket.identity.user) == "ignores_access_changes"
        return original(self, listener, [] if is_deaf else deltas)

    wrap(Session, "log_in", log_in)
    wrap(Replay, "begin", begin)
    wrap(Replay, "_finish", finish)
    wrap(AccessUpdates, "_apply_to", apply_to)


# Defects of the whole node.


def replays_by_todays_access():
    async def read_deltas(original, *arguments):
        return (await original(*arguments))._replace(deltas=[])

    wrap(replay, "read_deltas", read_deltas)


def replays_what_was_withdrawn():
    heard = {}

    def messages(original, event):
        event.bodies, event.senders = heard.setdefault((event.epoch, event.tag), (event.bodies, event.senders))
        return original(event)

    wrap(Logged, "messages", messages)


def ignores_changes_of_segments():
    wrap(segments, "segment_moves", lambda *_: ())


def never_catches_up():
    def begin(original, self, listener, cursor, head, teams, answer=None, checked=()):
        original(self, listener, str(head) if answer else cursor, head, teams, answer, checked)

    wrap(Replay, "begin", begin)


def tells_everyone_who_is_here():
    def welcome(original, session, *arguments, **fields):
        original(session, *arguments, **fields)
        session.send(frames.here("doc:0", {}))

    wrap(Session, "welcome", welcome)


def shows_items_after_a_removal():
    Items._lose = lambda *_: None


def hides_set_items():
    wrap(Items, "_announce", lambda original, self, team, frame: b'"set"' in frame.json or original(self, team, frame))


def accepts_any_send():
    async def publish(original, *arguments):
        with suppress(Forbidden):
            await original(*arguments)

    wrap(Publisher, "send", publish)


def admits_revoked_tokens():
    wrap(Session, "log_in", lambda original, self, who, login: original(self, who._replace(issued_at=2**40), login))


def keep_doing(action):
    def run():
        url = sys.argv[sys.argv.index("--redis") + 1]
        backend, client = SyncBackend(url), redis.Redis.from_url(url)
        while True:
            with suppress(Unavailable, redis.RedisError):
                action(backend, client)
            time.sleep(0.05)

    threading.Thread(target=run, daemon=True).start()


def opens_a_stale_tenant():
    def trust(backend, client):
        # In advance as well, since trusting after the loss races with the run's own way of ending staleness.
        if client.hexists("tenant:{acme}", "epoch"):
            client.hset("tenant:{acme}", "trusted", 2**42)
        backend.tenant("acme").trust()

    keep_doing(trust)


def closes_a_tenant():
    def close(_, client):
        if client.xlen("log:{initech}") > 15 and client.set("closed once", 1, nx=True):
            client.hset("tenant:{initech}", "stale", 1)

    keep_doing(close)


if __name__ == "__main__":
    defects = json.loads(sys.argv.pop(1))
    for name in defects.pop("all", ()):
        globals()[name]()
    break_routing(defects)
    main()
