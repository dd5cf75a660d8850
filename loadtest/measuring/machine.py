"""Cores and processes."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import psutil

# The hypervisor lends out an idle core and returns it late. This loop keeps the core busy at the lowest priority.
_SPIN = """import os, signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
parent = os.getppid()
while os.getppid() == parent: os.sched_yield()"""
SPIN = ["chrt", "--idle", "0", sys.executable, "-c", _SPIN]


class SetupError(Exception):
    """The measurement cannot be made, or its outcome is wrong. The message says why."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise SetupError(complaint)


@dataclass(frozen=True)
class Cores:
    server: int
    generator: int  # Redis, the publisher and the receivers
    spinner: psutil.Process | None = None  # takes the generator's spare time

    @property
    def both(self) -> str:
        return f"{self.generator},{self.server}"


@contextmanager
def claim_machine(sockets: int = 0, keep_awake: bool = False) -> Iterator[Cores]:
    """Moves this process, and so whatever it starts, to the generator's core, and allows it enough descriptors."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < sockets + 1_000:
        raise SetupError(f"{sockets} sockets need {sockets + 1_000} open files, and `ulimit -Hn` allows {most}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    allowed = os.sched_getaffinity(0)
    server, generator = max(allowed), min(allowed)
    os.sched_setaffinity(0, {generator})
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, allowed)
        spinners = {core: stack.enter_context(pinned(SPIN, core, {})) for core in {server, generator} if keep_awake}
        yield Cores(server, generator, spinners.get(generator))


def program(name: str, cure: str, directory: os.PathLike[str] | str = "") -> str:
    if found := shutil.which(name, path=os.pathsep.join([str(directory), os.environ["PATH"]]).lstrip(os.pathsep)):
        return found
    raise SetupError(f"{name} is missing. {cure}")


@contextmanager
def pinned(command: Sequence[str], core: int | str, variables: Mapping[str, str]) -> Iterator[psutil.Popen]:
    """Runs a program on one core, or on a list such as "0,1", and ends it with its children."""
    process = psutil.Popen(
        ["taskset", "--cpu-list", str(core), *command],
        env={**os.environ, **variables},
        stdout=subprocess.DEVNULL,
        process_group=0,
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGINT)  # at which a node drains without its delay
        with suppress(psutil.TimeoutExpired):
            process.wait(3)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
