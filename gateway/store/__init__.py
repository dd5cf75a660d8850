"""All that speaks to Redis. `docs/redis.md` has the table of keys."""

DEFAULT_URL = "redis://localhost:6379"
DEFAULT_TIMEOUT = 5
