"""The tutorial, typed into a shell block by block."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

from gateway.redis.embedded import free_port
from loadtest.harness.gateway_process import ROOT, environment
from tests.support.manual import blocks
from tests.support.waiting import eventually, require_program


async def test_every_step_prints_what_the_tutorial_says(tmp_path):
    for program in "redis-server", "redis-cli", "openssl", "curl":
        require_program(program)
    for name, command in {"python": sys.executable, "gateway": f"{sys.executable} -m gateway"}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (tmp_path / name).chmod(0o755)
    ports = {port: free_port() for port in ("6390", "8000", "8001")}
    variables = environment(
        PATH=f"{tmp_path}:{os.environ['PATH']}",
        PYTHONPATH=str(ROOT),
        GATEWAY_BIND=f"127.0.0.1:{ports['8000']}",
        GATEWAY_API_BIND=f"127.0.0.1:{ports['8001']}",
        no_proxy="127.0.0.1",
    )
    screen = tmp_path / "screen"
    with screen.open("w") as output:
        pipes = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        shell = subprocess.Popen(["bash"], cwd=tmp_path, env=variables, text=True, start_new_session=True, **pipes)

    async def shows(text):
        await eventually(lambda: re.search(".*".join(map(re.escape, text.strip().split("…"))), screen.read_text()))

    try:
        for number, block in enumerate(blocks("tutorial.md", ports)):
            if block.language == "text":
                await shows(block.text)
                continue
            print(f'{block.text}echo "Step {number} ended with $?."', file=shell.stdin, flush=True)
            await shows(f"Step {number} ended with 0.")
        print("wait", file=shell.stdin)
        shell.stdin.close()
        await eventually(lambda: shell.poll() is not None)
        assert "Not for ada" not in screen.read_text() and "Traceback" not in screen.read_text()
    finally:
        print(screen.read_text())
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
