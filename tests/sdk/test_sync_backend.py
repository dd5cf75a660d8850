"""The SDK without `await`: complete, typed, and safe under threads and forks."""

import gc
import inspect
import re
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway import Backend, BadRequest, Misconfigured, SyncBackend, SyncTenant, Tenant, Unavailable
from gateway.redis.embedded import free_port
from gateway.sdk.events import Events
from gateway.sdk.sync_backend import SyncEvents
from loadtest.harness.gateway_process import ROOT
from tests.support.programs import running
from tests.support.waiting import PATIENCE, eventually


@pytest.fixture
def blocking(shared_redis):
    with SyncBackend(shared_redis.url) as backend:
        yield backend


def start_python(source, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(source), *arguments]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def output_of(process):
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return output


@pytest.mark.parametrize(("original", "twin"), [(Tenant, SyncTenant), (Backend, SyncBackend), (Events, SyncEvents)])
def test_every_async_method_has_its_twin(original, twin):
    for name, method in inspect.getmembers(original, inspect.iscoroutinefunction):
        if not name.startswith("_"):
            assert hasattr(twin, name), f"Add `{name} = _blocking({original.__name__}.{name})` to {twin.__name__}."
            assert getattr(twin, name).__wrapped__ is method


@pytest.mark.slow
def test_type_checkers_see_the_real_signatures(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        textwrap.dedent("""
            from typing import assert_type
            from gateway import SyncBackend

            backend = SyncBackend("redis://localhost", timeout=1)
            SyncBackend(timeout="1")  # type: ignore[arg-type]
            acme = backend.tenant("acme")
            assert_type(acme.publish(1, teams=["eng"]).cursor, str | None)
            acme.publish(1, team="eng")  # type: ignore[call-arg]
            acme.join("g")  # type: ignore[call-arg]
            backend.events("g", kinds=["sent"])  # type: ignore[list-item]
            for event in backend.events("g"):
                if event.kind == "missed":
                    assert_type(event.users, list[str])
        """)
    )
    checked = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


async def test_threads_share_one_backend(blocking, acme, node, connect):
    ada = await connect(node, acme, "ada")
    tenant = blocking.tenant(acme.name)
    with ThreadPoolExecutor(16) as pool:
        receipts = [*pool.map(lambda number: tenant.publish(number, users=["ada"]), range(400))]
    cursors = {frame["data"]: frame["cursor"] for frame in await ada.frames(acme)}
    assert cursors == {number: receipt.cursor for number, receipt in enumerate(receipts)}


def test_lazy_arguments_are_read_on_the_callers_thread(blocking, acme):
    def thread_names():
        yield threading.current_thread().name

    tenant = blocking.tenant(acme.name)
    tenant.join("g", thread_names())
    tenant.grant("g", teams=thread_names())
    assert tenant.recipients(teams=thread_names()).offline == [*thread_names()]


def test_errors_arrive_as_they_are(blocking):
    with pytest.raises(BadRequest, match="list of user ids"):
        blocking.tenant("acme").join("g", "ada")
    with pytest.raises(Misconfigured):
        SyncBackend("http://localhost")
    with pytest.raises(Unavailable, match="Cannot reach"), SyncBackend(f"redis://127.0.0.1:{free_port()}"):
        pass


def test_events_are_consumed_until_another_thread_closes(blocking, acme):
    blocking.tenant(acme.name).publish("hello", users=["bob"], notify_offline=True)
    seen = []
    with blocking.events("push", tenants=[acme.name]) as events:
        for event in events:
            seen.append(event.data)
            events.ack(event)
            threading.Thread(target=events.close).start()
    assert seen == ["hello"]


async def test_a_forgotten_backend_closes_its_links(own_redis):
    for _ in range(5):
        SyncBackend(own_redis.url).tenant("acme").cursor()
    gc.collect()
    await eventually(lambda: len(own_redis.client.client_list()) == 1)


async def test_forks_of_a_busy_process_work_and_exit_without_closing(shared_redis, acme):
    source = """
        import gc, os, sys, threading
        from gateway import Misconfigured, Rows, SyncBackend

        backend = SyncBackend(sys.argv[1])
        tenant, events = backend.tenant(sys.argv[2]), backend.events("parent")
        tenant.import_access(Rows([("parent", "g")]))

        def keep_busy():
            while True:
                tenant.status()

        threading.Thread(target=keep_busy, daemon=True).start()
        for number in range(8):
            if not (child := os.fork()):
                if number % 2:
                    tenant.import_access(Rows([(number, "g")]))
                    try:
                        next(events)
                    except Misconfigured:
                        backend.close()
                del backend, tenant, events
                gc.collect()
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
            tenant.grant("g", ["eng"])
        print(*tenant.recipients(teams=["eng"]).offline)
    """
    assert output_of(start_python(source, shared_redis.url, acme.name)) == "parent 1 3 5 7\n"


async def test_ctrl_c_ends_a_wait_for_events(own_redis):
    source = """
        import sys
        from gateway import SyncBackend

        try:
            with SyncBackend(sys.argv[1]) as backend:
                next(backend.events("push"))
        except KeyboardInterrupt:
            print("interrupted")
    """
    process = start_python(source, own_redis.url)
    await eventually(lambda: own_redis.client.pubsub_channels())
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "interrupted\n"


def test_the_sdk_does_not_import_the_server():
    source = "import sys, gateway; gateway.SyncBackend; print({'aiohttp', 'gateway.routing'} & {*sys.modules})"
    assert output_of(start_python(source)) == "set()\n"


def test_the_manual_names_every_method():
    manual = (ROOT / "docs/python.md").read_text("utf-8")
    assert [name for name in dir(Tenant) if not name.startswith("_") and not re.search(f"`{name}[`(]", manual)] == []


async def test_the_manuals_examples_run(own_redis):
    def example(page, number):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
        return blocks[number].replace("redis://localhost", own_redis.url)

    for number in range(2):
        assert output_of(start_python(example("python.md", number))) == "['ada', '42']\n"
    SyncBackend(own_redis.url).tenant("acme").publish({"text": "hi"}, teams=["eng"], notify_offline=True)
    async with running(sys.executable, "-u", "-c", example("events.md", 0)) as consumer:
        assert await consumer.line() == "push to acme ['42', 'ada'] {'text': 'hi'}"
