"""Programs that a test talks to line by line."""

import asyncio
import json
import os
import signal
from contextlib import asynccontextmanager, suppress

from loadtest.harness.gateway_process import ROOT, environment
from tests.support.waiting import PATIENCE


class Program:
    def __init__(self, process):
        self.process = process

    async def line(self):
        async with asyncio.timeout(PATIENCE):
            line = await self.process.stdout.readline()
        assert line, f"The program ended: {(await self.process.stderr.read()).decode()}"
        return line.decode().removesuffix("\n")

    async def frame(self):
        return json.loads(await self.line())

    async def ask(self, line):
        self.process.stdin.write(f"{line}\n".encode())
        return await self.frame()

    async def end(self):
        """Its exit status, and what it wrote to standard error."""
        async with asyncio.timeout(PATIENCE):
            _, errors = await self.process.communicate()
        return self.process.returncode, errors.decode()


@asynccontextmanager
async def running(*command, cwd=ROOT, **variables):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        *map(str, command), cwd=cwd, env=environment(**variables), start_new_session=True, limit=2**24, **pipes
    )
    try:
        yield Program(process)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        print((await process.communicate())[1].decode())
