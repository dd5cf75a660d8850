"""Runs a trial in a process of its own, on the node, the SDK and the libraries of any checkout."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.cost.trials import Options, Sample, Steps
from loadtest.generator.stage import bench_redis
from loadtest.measuring.machine import Cores, SetupError

HERE = Path(__file__).resolve().parents[2]


@contextmanager
def trial_on(checkout: Path, name: str, cores: Cores, options: Options) -> Iterator[Steps]:
    """The load comes from this checkout's `loadtest`, so that it is the same for both."""
    python = sys.executable if checkout == HERE else checkout / ".venv/bin/python"
    if not (Path(python).exists() and (checkout / "gateway").is_dir()):
        raise SetupError(f"{checkout} is not a checkout with a .venv. Run `scripts/setup loadtest` in it.")
    with TemporaryDirectory() as folder, bench_redis() as redis:
        (Path(folder) / "gateway").symlink_to(checkout / "gateway")
        (Path(folder) / "loadtest").symlink_to(HERE / "loadtest")
        command = [python, "-m", "loadtest.cost.trials", json.dumps([name, redis.url, asdict(cores), asdict(options)])]
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def step() -> Sample:
                assert process.stdin and process.stdout
                print(file=process.stdin, flush=True)
                if not (line := process.stdout.readline()):
                    raise SetupError(f"{name} failed on {checkout}.")
                return Sample(**json.loads(line))

            yield step
