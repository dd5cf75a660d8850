"""`python -m tests.support.broken_gateway DEFECT serve …` runs the gateway with that defect patched in."""

import sys
from unittest.mock import patch

from gateway.cli import main
from gateway.protocol import frames
from gateway.routing.audiences import Audiences
from gateway.routing.replay import Replay


def ignores_access_changes():
    prepare = Audiences.prepare
    return patch.object(Audiences, "prepare", lambda self, teams, *_, **__: prepare(self, teams))


def sends_twice():
    message = frames.message
    return patch.object(frames, "message", lambda *parts: message(*parts) * 2)


def replays_backwards():
    finish = Replay._finish
    return patch.object(Replay, "_finish", lambda self, socket, last: finish(self, socket, last[::-1]))


def never_replays():
    return patch.object(Replay, "begin")


def hides_gaps():
    return patch.object(frames, "gap", lambda _, cursor: frames.pong(cursor))


if __name__ == "__main__":
    with globals()[sys.argv.pop(1)]():
        main()
