"""Most tests share one Redis and two nodes, and keep apart by tenant. Those that break things start their own."""

import signal
import uuid
from contextlib import AsyncExitStack, ExitStack

import pytest

from gateway import Backend
from loadtest.harness.gateway_process import Gateway
from loadtest.harness.local_redis import RedisServer
from tests.support.access_model import RawTenant
from tests.support.javascript import install_node_project
from tests.support.peer import PREFIXES, Peer, make_token
from tests.support.rig import Rig, until_witnesses, witnesses
from tests.support.topologies import restricted

pytest_plugins = ["tests.support.options"]


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would every program that a test starts and interrupts.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_redis(request):
    """Has a `url` and a `client`, whatever `--topology` says."""
    shape = request.config.getoption("topology")
    with restricted(shape) if shape else RedisServer() as deployment:
        yield deployment


@pytest.fixture(scope="session")
def node(shared_redis):
    with Gateway(shared_redis.url, *PREFIXES) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def other_node(shared_redis):
    """Runs without a cache, so that every test on two nodes covers both ways of routing."""
    with Gateway(shared_redis.url, "--cache-size", 0, *PREFIXES) as gateway:
        yield gateway


@pytest.fixture
async def backend(shared_redis):
    async with Backend(shared_redis.url) as backend:
        yield backend


@pytest.fixture
def acme(backend):
    """A tenant of this test's own in the shared Redis."""
    return backend.tenant(f"acme-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def stored(shared_redis, acme):
    """The keys of `acme`."""
    return RawTenant(shared_redis.client, acme)


@pytest.fixture
async def api(node):
    """An httpx client for the API of `node`, with the key."""
    async with node.api() as client:
        yield client


@pytest.fixture(scope="session")
def node_project(tmp_path_factory):
    """A folder in which Node finds the JavaScript client, `ws`, `ioredis` and `tsc`."""
    return install_node_project(tmp_path_factory.mktemp("node"))


@pytest.fixture
def own_redis():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def shared_rig():
    with Rig() as rig:
        yield rig


@pytest.fixture
async def rig(shared_rig):
    # While the report of a node that an earlier test has killed is still expected, a restart makes tenants stale.
    if len(witnesses(shared_rig.redis)) > 2:
        await until_witnesses(shared_rig.redis, 2)
    yield shared_rig
    await shared_rig.repair()


@pytest.fixture
async def firm(rig):
    """A tenant in the rig's Redis, in which ada and bob read eng, and cy reads ops."""
    async with Backend(rig.redis.url) as backend:
        tenant = backend.tenant(f"acme-{uuid.uuid4().hex[:8]}")
        await tenant.join("developers", ["ada", "bob"])
        await tenant.join("admins", ["cy"])
        await tenant.grant("developers", ["eng"], write=True)
        await tenant.grant("admins", ["ops"])
        yield tenant


@pytest.fixture
def start_node():
    """Takes the arguments of `Gateway`."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Gateway(*arguments, **options))


@pytest.fixture
async def dial():
    """Opens a socket that has not authenticated yet."""

    async def dial(node, **options):
        peer = await Peer.open(node.url, **options)
        stack.callback(peer.abort)
        return peer

    async with AsyncExitStack() as stack:
        yield dial


@pytest.fixture
def connect(dial):
    """Opens a socket for a tenant's user, and reads its welcome."""

    async def connect(node, tenant, user, cursor=None, **claims):
        return await (await dial(node)).log_in(make_token(tenant.name, user, **claims), cursor)

    return connect


@pytest.fixture
def visit(dial):
    """Opens a visitor's socket that names these teams, and reads its welcome."""

    async def visit(node, tenant, *teams, prefixes=(), **fields):
        subscribe = {"teams": teams, "prefixes": prefixes}
        return await (await dial(node)).log_in(None, tenant=tenant.name, subscribe=subscribe, **fields)

    return visit
