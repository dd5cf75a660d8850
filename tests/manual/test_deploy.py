"""The files in deploy/, and the script for a local Redis."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import yaml

from gateway import Backend
from gateway.redis.embedded import free_port
from loadtest.harness.gateway_process import ROOT, run_gateway
from loadtest.harness.local_redis import RedisServer
from tests.manual.test_examples import run_shell
from tests.manual.test_how_tos import is_listening
from tests.support.manual import blocks
from tests.support.programs import running
from tests.support.waiting import eventually, require_program

PROGRAMS = Path(sys.executable).parent


async def assert_serves(api_port, key):
    await eventually(lambda: is_listening(api_port))
    options = {"headers": {"Authorization": f"Bearer {key}"}, "trust_env": False, "timeout": 30}
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{api_port}", **options) as api:
        assert (await api.post("/v1/tenants/acme/messages", json={"all": True, "data": 1})).json()["cursor"]


async def test_the_compose_example_as_far_as_it_goes_without_docker():
    export, up = blocks("deployment.md")[0].text.splitlines()
    compose_file = ROOT / re.fullmatch(r"docker compose --file (\S+) up --build", up)[1]
    services = yaml.safe_load(compose_file.read_text())["services"]
    build = services["gateway"]["build"]
    context = compose_file.parent / build["context"]
    dockerfile = (context / build["dockerfile"]).read_text().replace("\\\n", "")
    copied = [name for line in re.findall(r"^COPY (?!--)(.+) \S+$", dockerfile, re.M) for name in line.split()]
    assert copied and all((context / name).exists() for name in copied)

    ports = {"8000": str(free_port()), "8001": str(free_port())}
    assert [mapping.rpartition(":")[2] for mapping in services["gateway"]["ports"]] == [*ports]
    dockerfile = re.sub(r"[\d.]+:(800[01])", lambda address: f"127.0.0.1:{ports[address[1]]}", dockerfile)
    variables = dict(re.findall(r"(GATEWAY_\w+)=(\S+)", dockerfile))
    # Compose fills in ${…} as a shell does.
    lines = "".join(f'echo "{name}={value}"\n' for name, value in services["gateway"]["environment"].items())
    filled = await run_shell(f"{export}\n{lines}", GATEWAY_JWT_SECRET=None, GATEWAY_API_KEY=None)
    variables |= dict(line.split("=", 1) for line in filled.splitlines())
    assert variables.pop("GATEWAY_REDIS") == "redis://redis:6379"

    health, [program], arguments = map(json.loads, re.findall(r"(?:CMD|ENTRYPOINT) (\[.*\])$", dockerfile, re.M))
    with RedisServer(*services["redis"]["command"][1:]) as redis:
        async with running(PROGRAMS / program, *arguments, GATEWAY_REDIS=redis.url, **variables):
            await assert_serves(int(ports["8001"]), variables["GATEWAY_API_KEY"])
            await run_shell(
                shlex.join([str(PROGRAMS / health[0]), *health[1:]]),
                http_proxy=f"http://127.0.0.1:{free_port()}",
                no_proxy="",
            )


async def test_the_systemd_example_as_far_as_it_goes_without_systemd(own_redis, tmp_path):
    places = {path: tmp_path / path[1:] for path in ("/opt/gateway", "/etc/bitmap-gateway", "/etc/systemd/system")}
    script = blocks("deployment.md", {**places, "redis://localhost": own_redis.url})[1].text
    install, *prepare, enable = script.splitlines()
    # test_install.py tries the installing, for which this environment stands in here.
    assert install == "python3 -m venv {0} && {0}/bin/pip install .".format(places["/opt/gateway"])
    for path in "/opt/gateway", "/etc/systemd/system":
        places[path].mkdir(parents=True)
    (places["/opt/gateway"] / "bin").symlink_to(PROGRAMS)
    assert not re.search(r"\s/", "\n".join(prepare).replace(str(tmp_path), "."))
    await run_shell("\n".join(prepare), OMP_NUM_THREADS="1")  # which is what `nproc` then prints

    unit_file = places["/etc/systemd/system"] / f"{enable.removeprefix('systemctl enable --now ')}.service"
    unit = re.sub("|".join(places), lambda path: str(places[path[0]]), unit_file.read_text())
    unit_file.write_text(unit)
    verdict = subprocess.run([require_program("systemd-analyze"), "verify", unit_file], capture_output=True, text=True)
    assert verdict.returncode == 0 and unit_file.name not in verdict.stderr, verdict.stderr

    def values(setting):
        return " ".join(re.findall(rf"^{setting}=-?(.+)$", unit, re.M)).split()

    secrets, mount = values("BindReadOnlyPaths")[0].split(":")
    assert Path(secrets).parent.stat().st_mode & 0o077 == 0 and not values("LoadCredential")
    assert all(file.stat().st_mode & 0o004 for file in (Path(secrets), *Path(secrets).iterdir()))
    assignments = [*values("Environment"), *Path(*values("EnvironmentFile")).read_text().split()]
    variables = dict(line.replace(mount, secrets).split("=") for line in assignments)
    api_port = free_port()
    variables |= {"GATEWAY_BIND": "127.0.0.1:0", "GATEWAY_API_BIND": f"127.0.0.1:{api_port}"}
    async with running(*values("ExecStart"), GATEWAY_JWT_SECRET=None, GATEWAY_API_KEY=None, **variables) as node:
        await assert_serves(api_port, Path(secrets, "api-key").read_text().strip())
        Path(secrets, "api-key").write_text(key := "a key that replaces a leaked one")
        await run_shell(" ".join(values("ExecReload")), MAINPID=str(node.process.pid))
        while b"changed='GATEWAY_API_KEY'" not in (line := await node.process.stderr.readline()):
            assert line
        await assert_serves(api_port, key)


def test_the_deployment_files_set_only_variables_that_exist():
    used = {name for path in (ROOT / "deploy").iterdir() for name in re.findall(r"GATEWAY_\w+", path.read_text())}
    helps = "".join(run_gateway(command, "--help", COLUMNS="200").stdout for command in ("serve", "follow"))
    options = set(re.findall(r"GATEWAY_\w+", helps))
    assert "GATEWAY_WORKERS" in used
    assert {name.removesuffix("_FILE").removesuffix("_PREVIOUS") for name in used} <= options | {"GATEWAY_API_KEY"}


async def test_the_local_deployment_serves_and_leaves_no_process():
    command = [sys.executable, "-m", "loadtest.harness.local_redis", "sentinel"]
    with psutil.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as script:
        try:
            async with Backend(script.stdout.readline().strip()) as backend:
                assert (await backend.tenant("acme").publish(1, all=True)).cursor
            servers = script.children()
        finally:
            script.terminate()
    assert len(servers) == 5 and not any(server.is_running() for server in servers)
