"""All that speaks to Redis. `docs/redis.md` has the table of keys."""
