"""Who used the CPU, and how much memory a server holds."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from subprocess import Popen
from time import clock_gettime, monotonic

import psutil

from loadtest.measuring.machine import Cores


@dataclass(frozen=True)
class Usage:
    seconds: float
    server_cpu_seconds: float
    generator_busy: float  # this and the rest are shares of one core
    steal: float
    strangers: float  # other programs on the two cores

    @property
    def server_busy(self) -> float:
        return self.server_cpu_seconds / self.seconds


class Meter:
    """It lists the processes once, when it is made, because listing them during a step would show as latency."""

    def __init__(self, server: psutil.Process, cores: Cores) -> None:
        self._cores = cores
        self._server = _family(server)
        network = (process for process in psutil.process_iter(["name"]) if "ksoftirqd" in process.info["name"])
        self._ours = [*_family(psutil.Process()), *network]
        self.restart()

    def restart(self) -> None:
        self._start = self._counters()

    def read(self) -> Usage:
        changes = (now - then for now, then in zip(self._counters(), self._start, strict=True))
        seconds, server, spare, accounted, *steals = changes
        strangers = len(steals) - (accounted + sum(steals)) / seconds
        return Usage(seconds, server, max(0, 1 - spare / seconds), max(steals) / seconds, max(0, strangers))

    def _counters(self) -> list[float]:
        cores, times = self._cores, psutil.cpu_times(percpu=True)
        idle = {core: times[core].idle + times[core].iowait for core in (cores.server, cores.generator)}
        spare = idle[cores.generator] + cpu_seconds([cores.spinner] if cores.spinner else [])
        accounted = sum(idle.values()) + cpu_seconds(self._ours)
        return [monotonic(), cpu_seconds(self._server), spare, accounted, *(times[core].steal for core in idle)]


def resident_bytes(process: psutil.Process) -> int:
    return sum(member.memory_info().rss for member in _family(process))


def _family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu_seconds(processes: Iterable[psutil.Process | Popen[bytes]]) -> float:
    total = 0.0
    for process in processes:
        with suppress(OSError):  # a command that ran beside the step may have ended
            total += clock_gettime(~process.pid << 3 | 2)  # Linux's CPU clock of a process; psutil counts in 10 ms
    return total
