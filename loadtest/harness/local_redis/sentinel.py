"""A primary, its replicas and three Sentinels."""

import redis

from loadtest.harness.local_redis.deployment import PEER, Single
from loadtest.harness.local_redis.server import HOST, RedisServer, wait_until

SERVICE = "gateway"
_SENTINELS = 3
_TROUBLE = {"s_down", "o_down", "disconnected", "failover_in_progress"}


class SentinelSet(Single):
    def primary(self, tenant: str = "") -> RedisServer:
        states = [sentinel.client.sentinel_master(SERVICE) for sentinel in self.sentinels if sentinel.is_running]
        newest = max(states, key=lambda state: state["config-epoch"])
        return next(server for server in self.servers if server.port == newest["port"])

    def begin_failover(self, replica: RedisServer) -> None:
        """Without waiting for the Sentinels to miss the primary. They choose the replica, so have just one."""
        leader = next(sentinel for sentinel in self.sentinels if sentinel.is_running)
        wait_until(lambda: leader.call("SENTINEL", "FAILOVER", SERVICE), "a Sentinel to begin the failover")

    def cut_off(self, primary: RedisServer) -> None:
        """From its replicas and the Sentinels, but not from its clients."""
        primary.call("ACL", "SETUSER", PEER, "-@all")
        primary.call("CLIENT", "KILL", "USER", PEER)

    def _start(self) -> None:
        super()._start()
        super()._await_health()  # so that the Sentinels find the replicas at their first look
        settings = {
            "monitor": f"{HOST} {self.servers[0].port} {_SENTINELS // 2 + 1}",
            "auth-user": PEER,
            "auth-pass": PEER,
            "down-after-milliseconds": self._detection_ms,
            "failover-timeout": 2 * self._detection_ms,
        }
        config = "\n".join(f"sentinel {name} {SERVICE} {value}" for name, value in settings.items())
        password, tls = self.security.sentinel_password, self.security.tls
        self.sentinels = [
            self._running.enter_context(RedisServer("--sentinel", config=config, password=password, tls=tls))
            for _ in range(_SENTINELS)
        ]
        for sentinel in self.sentinels:
            # The usual periods, of up to 10 s, would only make every start and repair slow.
            sentinel.call("SENTINEL", "DEBUG", "INFO-PERIOD", 500, "PUBLISH-PERIOD", 250)
        finder = redis.Sentinel(
            [(HOST, sentinel.port) for sentinel in self.sentinels], sentinel_kwargs=self.sentinels[0].login
        )
        self.client = self._running.enter_context(finder.master_for(SERVICE, **self.servers[0].login))

    def _url(self, scheme: str, login: str) -> str:
        return f"{scheme}+sentinel://{login}{','.join(f'{HOST}:{each.port}' for each in self.sentinels)}/{SERVICE}"

    def _await_health(self) -> None:
        def knows_all(sentinel: RedisServer) -> bool:
            primary, replicas = sentinel.client.sentinel_master(SERVICE), sentinel.client.sentinel_slaves(SERVICE)
            return (
                (primary["port"], primary["num-other-sentinels"]) == (self.primary().port, _SENTINELS - 1)
                and [replica["master-link-status"] for replica in replicas] == ["ok"] * self._replicas
                and not any(_TROUBLE.intersection(server["flags"].split(",")) for server in [primary, *replicas])
            )

        super()._await_health()
        wait_until(lambda: all(knows_all(each) for each in self.sentinels if each.is_running), "the Sentinels to agree")
