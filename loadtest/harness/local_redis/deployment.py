"""What deployments of every shape have in common, and the shape with one server."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any, Self
from urllib.parse import quote, urlencode

from loadtest.harness.local_redis.server import HOST, RedisServer, Tls, wait_until

PEER = "peer"
"""The user and password with which replicas and Sentinels log in, so that they can be shut out alone."""
USER = "gateway"


@dataclass(frozen=True, kw_only=True)
class Security:
    password: str | None = None
    rule: str | None = None
    """With it, the URL logs in as an ACL user who has these rights and `password`."""
    sentinel_password: str | None = None
    tls: Tls | None = None


class Deployment(ABC):
    """Runs inside its `with` block. Every method blocks, so call the slow ones in a thread."""

    client: Any
    """A redis-py client with all rights, which finds the primary by itself."""

    def __init__(
        self, *options: object, replicas: int = 0, detection: float = 60, security: Security | None = None
    ) -> None:
        """`options` go to each data server. `detection` is the silence, in seconds, after which one counts as dead."""
        self.servers: list[RedisServer] = []
        self.security = security or Security()
        self._options = options
        self._replicas = replicas
        self._detection_ms = int(detection * 1000)
        self._running = ExitStack()

    @property
    def url(self) -> str:
        return self.url_with(self.security.password, self.security.sentinel_password)

    def url_with(self, password: str | None = None, sentinel_password: str | None = None) -> str:
        tls, user = self.security.tls, USER if self.security.rule else ""
        login = f"{user}:{quote(password or '', safe='')}@" if user or password else ""
        query = (tls.client_options if tls else {}) | (
            {"sentinel_password": sentinel_password} if sentinel_password else {}
        )
        return self._url("rediss" if tls else "redis", login) + (f"?{urlencode(query)}" if query else "")

    def primary(self, tenant: str) -> RedisServer:
        return self.servers[0]

    def replicas(self, primary: RedisServer) -> list[RedisServer]:
        return [server for server in self.servers if _replication(server).get("master_port") == primary.port]

    def begin_failover(self, replica: RedisServer) -> None:
        replica.call("REPLICAOF", "NO", "ONE")

    def promote(self, replica: RedisServer) -> None:
        self.begin_failover(replica)
        wait_until(lambda: replica.is_primary, "the promotion")

    def await_replication(self) -> None:
        """Until the replicas have every write so far. WAIT would cover only those of its own connection."""
        for primary in self.servers:
            if replicas := self.replicas(primary):
                primary.call("DEBUG", "REPLICATE", "PING")
                offset = _replication(primary)["master_repl_offset"]
                wait_until(partial(_have_reached, replicas, offset), "the replicas to get writes")

    def heal(self) -> None:
        """Brings every server back, and waits until the deployment could survive the next fault."""
        for server in self.servers:
            server.revive()
            server.call("ACL", "SETUSER", PEER, "+@all")
        self._await_health()

    def __enter__(self) -> Self:
        with self._running:
            self._start()
            self._await_health()
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    @abstractmethod
    def _start(self) -> None: ...

    def _url(self, scheme: str, login: str) -> str:
        return f"{scheme}://{login}{HOST}:{self.servers[0].port}"

    def _add_server(self, *options: object) -> RedisServer:
        security = self.security
        common = ["--masteruser", PEER, "--masterauth", PEER, "--repl-diskless-sync-delay", 0]
        users = [f"user {PEER} on >{PEER} ~* &* +@all"]
        if security.rule:
            users.append(f"user {USER} on #{sha256((security.password or '').encode()).hexdigest()} {security.rule}")
        server = RedisServer(
            *common, *options, *self._options, password=security.password, tls=security.tls, config="\n".join(users)
        )
        self.servers.append(self._running.enter_context(server))
        return server

    def _await_health(self) -> None:
        def replicas_follow() -> bool:
            states = [_replication(server) for server in self.servers]
            online = sum(
                isinstance(replica, dict) and replica["state"] == "online"
                for state in states
                if state["role"] == "master"
                for replica in state.values()
            )
            linked = sum(state.get("master_link_status") == "up" for state in states)
            return online == linked == len(states) * self._replicas // (self._replicas + 1)

        wait_until(replicas_follow, "the replicas to follow their primaries")
        # After a full sync a replica counts as online, but may get no writes until its next heartbeat.
        self.await_replication()


class Single(Deployment):
    """One primary, and replicas that nothing promotes by itself."""

    def _start(self) -> None:
        self.client = self._add_server().client
        for _ in range(self._replicas):
            self._add_server("--replicaof", HOST, self.servers[0].port)


def _replication(server: RedisServer) -> dict[str, Any]:
    return dict(server.client.info("replication")) if server.is_running else {}


def _have_reached(replicas: list[RedisServer], offset: int) -> bool:
    return all(_replication(replica)["slave_repl_offset"] >= offset for replica in replicas)
