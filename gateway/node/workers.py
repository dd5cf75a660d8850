"""`--workers`: a parent that holds the ports, and keeps a process on each share of them."""

import os
import pickle
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
import structlog
from anyio.abc import Process, TaskGroup
from prometheus_client.multiprocess import mark_process_dead

from gateway.node import ports
from gateway.node.heartbeats import BEAT_INTERVAL, WorkerHeartbeats
from gateway.node.logs import configure_logs
from gateway.node.settings import Settings
from gateway.protocol.errors import Misconfigured

_log = structlog.get_logger()

_MOST_WORKERS = 256
_RESTART_PAUSE = 1.0
_EXIT_GRACE = 2.0
_LEASES_UNTIL_HUNG = 3


def serve(settings: Settings) -> None:
    count = settings.node.workers
    if count > _MOST_WORKERS:
        raise Misconfigured(f"--workers is {count}; the limit is {_MOST_WORKERS}. One per core is enough.")
    configure_logs(settings.node.log_level, settings.node.log_format)
    with ExitStack() as stack:
        shares = [
            [stack.enter_context(listener) for listener in ports.listen_in_shares(address, option, count)]
            for address, option in [(settings.node.bind, "--bind"), (settings.node.api_bind, "--api-bind")]
        ]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gateway-workers-")))
        if not anyio.run(_Supervisor(settings, [*zip(*shares, strict=True)], folder).run):
            sys.exit(1)  # the first worker has said why


class _Supervisor:
    """Keeps the listeners open, so that clients whom the kernel gives to a dead worker wait for its successor."""

    def __init__(self, settings: Settings, listeners: list[tuple[socket.socket, ...]], folder: Path) -> None:
        self._settings = settings
        self._listeners = listeners
        self._folder = folder
        self._heartbeats = WorkerHeartbeats(folder, len(listeners))
        self._stop_signal: signal.Signals | None = None
        self._reloads = 0
        """How many SIGHUPs have come."""
        self._reloads_at_spawn: dict[int, int] = {}

    async def run(self) -> bool:
        """Returns whether the workers could start."""
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._await_signals, signals, tasks.cancel_scope)
                async with anyio.create_task_group() as workers:
                    await self._start_all(workers)
                tasks.cancel_scope.cancel()
        return self._stop_signal is not None

    async def _await_signals(self, signals: AsyncIterator[signal.Signals], scope: anyio.CancelScope) -> None:
        async for received in signals:
            if received == signal.SIGHUP:
                self._reloads += 1
            elif not self._stop_signal:
                self._stop_signal = received
                scope.deadline = anyio.current_time() + self._settings.node.drain_timeout + _EXIT_GRACE

    async def _start_all(self, workers: TaskGroup) -> None:
        """One worker starts before the others, so that a bad setting is reported once."""
        first = await self._spawn(0)
        while first.returncode is None and not self._heartbeats.has_started(0) and not self._stop_signal:
            await anyio.sleep(BEAT_INTERVAL)
        if not self._heartbeats.has_started(0):
            return await self._watch(0, first)
        for number in range(len(self._listeners)):
            workers.start_soon(self._keep_running, number, None if number else first)
        return None

    async def _keep_running(self, number: int, process: Process | None) -> None:
        while process or not self._stop_signal:
            earliest_restart = anyio.current_time() + _RESTART_PAUSE
            process = process or await self._spawn(number)
            await self._watch(number, process)
            if not self._stop_signal:
                _log.error("A worker ended, and is being replaced", worker=number, status=process.returncode)
                await anyio.sleep_until(earliest_restart)
            process = None
        for listener in self._listeners[number]:
            listener.close()

    async def _spawn(self, number: int) -> Process:
        self._reloads_at_spawn[number] = self._reloads
        descriptors = [listener.fileno() for listener in self._listeners[number]]
        process = await anyio.open_process(
            [sys.executable, "-P", "-m", "gateway.node.worker"],
            stdout=None,
            stderr=None,
            pass_fds=descriptors,
            start_new_session=True,  # so that Ctrl-C reaches only the parent
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PROMETHEUS_MULTIPROC_DIR": str(self._folder)},
        )
        assert process.stdin
        with suppress(anyio.BrokenResourceError):
            await process.stdin.send(pickle.dumps((self._settings, number, descriptors, self._folder)))
        return process

    async def _watch(self, number: int, process: Process) -> None:
        """Returns when the worker is gone. If cancelled, it kills it."""
        hung_after, was_told_to_stop = _LEASES_UNTIL_HUNG * self._settings.routing.lease_seconds, False
        reloads = self._reloads_at_spawn.pop(number)
        try:
            while process.returncode is None:
                if not self._heartbeats.has_started(number):
                    if self._stop_signal:
                        break
                elif self._heartbeats.silence(number) > hung_after:
                    _log.error("A worker has hung", worker=number)
                    break
                elif self._stop_signal and not was_told_to_stop:
                    process.send_signal(self._stop_signal)
                    was_told_to_stop = True
                elif reloads != self._reloads and not was_told_to_stop:
                    process.send_signal(signal.SIGHUP)
                    reloads = self._reloads
                await anyio.sleep(BEAT_INTERVAL)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.aclose()
            self._heartbeats.clear(number)
            mark_process_dead(process.pid, str(self._folder))  # type: ignore[no-untyped-call]
