"""`gateway.testing`, as an application's tests use it."""

import subprocess
import sys
from datetime import UTC, datetime
from functools import partial

import freezegun
import pytest
import time_machine
from websockets import ConnectionClosed

from gateway import Misconfigured
from gateway.testing import run_deployment
from loadtest.harness.gateway_process import environment
from tests.support.manual import write_examples

pytestmark = pytest.mark.slow


def test_the_how_to_passes_whatever_the_shell_has_set(tmp_path):
    write_examples("how-to/testing.md", tmp_path)
    variables = environment(GATEWAY_PREFIX="production:", GATEWAY_JWT_ISSUER="production")
    command = [sys.executable, "-m", "pytest", "-p", "no:asyncio", "-W", "error"]
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.returncode == 0 and "2 passed" in result.stdout, result.stdout


def test_an_erasing_does_not_reach_the_next_test():
    for _ in range(2):
        with run_deployment("--max-sends", 1) as gateway:
            acme = gateway.backend.tenant("acme")
            assert acme.status().users == 0
            acme.join("g", ["ada"])
            acme.grant("g", ["eng"], write=True)
            first, second = gateway.connect("acme", "ada"), gateway.connect("acme", "ada")
            for ref in 1, 2:
                first.send(op="send", ref=ref, teams=["eng"], data=ref)
            while (frame := first.receive()).get("ref") != 2:
                pass
            first.frames()
            assert (frame["code"], second.messages()) == ("rate_limited", [1])
            acme.erase()
            with pytest.raises(ConnectionClosed, match="4403"):
                while True:
                    first.receive()


@pytest.mark.parametrize(
    ("freeze", "year"), [(freezegun.freeze_time, 2001), (partial(time_machine.travel, tick=False), 2099)]
)
def test_the_clock_may_be_frozen(freeze, year):
    with freeze(datetime(year, 1, 1, tzinfo=UTC)), run_deployment() as gateway:
        acme = gateway.backend.tenant("acme")
        acme.add("eng", ["ada"])
        ada = gateway.connect("acme", "ada")
        acme.publish("hello", teams=["eng"])
        assert len(acme.sockets("ada").sockets) == 1
        acme.remove("eng", ["ada"])
        acme.publish("unheard", teams=["eng"])
        assert ada.messages() == ["hello"]


def test_a_node_that_does_not_start_says_why():
    with pytest.raises(Misconfigured, match="--heartbeat must be positive"), run_deployment("--heartbeat", 0):
        pass
