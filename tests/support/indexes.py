"""Users with high indexes, without the millions who would come before them."""


async def scatter(redis, tenant, users, indexes):
    """Creates the users at these ascending indexes, by moving the tenant's counter."""
    await tenant.cursor()
    for user, index in zip(users, indexes, strict=True):
        redis.client.hset(f"tenant:{{{tenant.name}}}", "users", index)
        await tenant.join("scattered", [user])
