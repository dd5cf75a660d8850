"""A Redis process that a test can stop, restart and roll back."""

from loadtest.local_redis import RedisServer

__all__ = ["RedisServer"]
