"""The JavaScript client in a Node process, behind the Python client's interface, so that one set of tests fits both."""

import asyncio
import itertools
import json
import shutil
import subprocess

from gateway import BadRequest, Forbidden, Frame, RateLimited, Unavailable
from loadtest.harness.gateway_process import ROOT
from tests.support.waiting import require_program

_ERRORS = {error.code: error for error in (BadRequest, Forbidden, RateLimited, Unavailable)} | {"closed": Unavailable}
_DURATIONS = {"timeout": "timeout", "min_delay": "minDelay", "max_delay": "maxDelay", "slow_timers": "slowTimers"}


def install_node_project(folder):
    """A copy of tests/javascript with its packages, and with the client installed from what `npm pack` makes."""
    require_program("node")
    npm = require_program("npm")
    shutil.copytree(ROOT / "tests/javascript", folder, dirs_exist_ok=True)
    subprocess.run([npm, "pack", "--silent", ROOT / "gateway/web/client"], cwd=folder, check=True)
    [package] = folder.glob("bitmap-gateway-*.tgz")
    options = ["--no-package-lock", "--no-audit", "--no-fund", "--prefer-offline", "--silent"]
    subprocess.run([npm, "install", *options, package], cwd=folder, check=True)
    return folder


class NodeClient:
    def __init__(self, project, url, token, *, on_disconnect=None, **options):
        options |= {_DURATIONS[name]: options.pop(name) * 1000 for name in options.keys() & _DURATIONS.keys()}
        options |= {"url": url, "token": None if callable(token) else token}
        self._command = ["node", project / "driver.js", json.dumps(options)]
        self._token = token
        self._on_disconnect = on_disconnect
        self._frames = asyncio.Queue()
        self._numbers = itertools.count()
        self._calls = {}
        self._unwritten = ""
        self.connected = False
        self.transport = self.tab = self.teams = self.writable = None

    async def send(self, data, **options):
        return await self.call("send", data, options)

    async def typing(self, team):
        await self.call("typing", team)

    async def watch(self, team, *users):
        return set(await self.call("watch", team, *users))

    async def unwatch(self, team, *users):
        await self.call("unwatch", team, *users)

    async def subscribe(self, **filter):
        return set(await self.call("subscribe", filter))

    async def unsubscribe(self, **filter):
        await self.call("unsubscribe", filter)

    async def enter(self, team, *state):
        return await self.call("enter", team, *state)

    async def exit(self, team):
        await self.call("exit", team)

    async def observe(self, team):
        return await self.call("observe", team)

    async def unobserve(self, team):
        await self.call("unobserve", team)

    async def items(self, team):
        return await self.call("items", team)

    async def close(self):
        await self.call("close")

    async def call(self, name, *arguments):
        assert not self._reader.done(), self._reader.result()
        number = next(self._numbers)
        answer = self._calls[number] = asyncio.get_running_loop().create_future()
        self._write(number=number, call=name, args=arguments)
        return await answer

    async def __anext__(self):
        if isinstance(item := await self._frames.get(), Exception):
            raise item
        return item

    async def __aenter__(self):
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(*self._command, stdin=pipe, stdout=pipe, limit=2**24)
        self._reader = asyncio.create_task(self._read())
        try:
            await self.call("ready")
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        """The process must end by itself, which shows that a closed client leaves no timer or socket."""
        try:
            await self.close()
            self.process.stdin.close()
            async with asyncio.timeout(20):
                assert await self.process.wait() == 0
        finally:
            if self.process.returncode is None:
                self.process.kill()
            await self._reader

    def _write(self, **line):
        """Calls of one turn of the loop go in one write, so that Node makes them in one turn too."""
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unwritten += json.dumps(line) + "\n"

    def _flush(self):
        self.process.stdin.write(self._unwritten.encode())
        self._unwritten = ""

    async def _read(self):
        async for text in self.process.stdout:
            line = json.loads(text)
            if error := (fields := line.get("error")) and _ERRORS[fields["code"]](fields["message"]):
                error.id, error.retry_after = fields.get("id"), fields.get("retryAfter")
            if members := line.get("members"):
                self.tab, self.transport = members["tab"], members.get("transport")
                self.teams, self.writable = set(members["teams"]), set(members["writable"])
            if "text" in line:
                self._frames.put_nowait(Frame(line["text"]))
            elif "number" in line:
                answer = self._calls.pop(line["number"])
                answer.set_exception(error) if error else answer.set_result(line.get("result"))
            elif "state" in line:
                self.connected = line["state"] == "open"
                if line["state"] == "closed":
                    self._frames.put_nowait(error)
                elif error and self._on_disconnect:
                    self._on_disconnect(error)
            else:
                try:
                    self._write(token=self._token())
                except OSError as failure:
                    self._write(failure=str(failure))
        ending = AssertionError(f"The Node process ended with status {await self.process.wait()}.")
        self._frames.put_nowait(ending)
        for answer in self._calls.values():
            if not answer.done():
                answer.set_exception(ending)
        return ending
