"""The options that choose tests, and run them on other shapes of Redis and on Valkey."""

import zlib

import pytest

from gateway.redis.embedded import find_valkey
from loadtest.harness.local_redis import SHAPES, RedisServer

QUICK_FOLDERS = {"api", "protocol", "routing", "sdk", "sockets", "store"}
SLOW_FIXTURES = {"own_redis", "start_node", "shared_rig", "node_project"}


def pytest_addoption(parser):
    group = parser.getgroup("redis")
    group.addoption("--topology", choices=SHAPES, help="run just the tests that share a Redis, on one of this shape")
    group.addoption("--valkey", action="store_true", help="start Valkey wherever a test starts Redis")
    group.addoption("--quick", action="store_true", help="run just the tests that need no own server, on seed 0")
    group.addoption("--share", metavar="K/N", default="1/1", help="run just the K-th of N fixed shares of the tests")


def pytest_configure(config):
    if config.getoption("valkey"):
        RedisServer.default_program = find_valkey()
        if not RedisServer.default_program:
            raise pytest.UsageError("--valkey needs valkey-server on PATH, or this package's 'embedded' extra.")


def pytest_collection_modifyitems(config, items):
    share, shares = map(int, config.getoption("share").split("/"))

    def is_chosen(item):
        if config.getoption("topology") and "shared_redis" not in item.fixturenames:
            return False
        if config.getoption("quick") and not is_quick(item):
            return False
        return zlib.crc32(item.nodeid.encode()) % shares == share - 1

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
    items[:] = filter(is_chosen, items)


def is_quick(item):
    needs_little = SLOW_FIXTURES.isdisjoint(item.fixturenames) and not item.get_closest_marker("slow")
    seed = item.callspec.params.get("seed", 0) if hasattr(item, "callspec") else 0
    return item.path.parent.name in QUICK_FOLDERS and needs_little and seed == 0
