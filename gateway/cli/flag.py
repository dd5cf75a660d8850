"""`gateway flag`."""

from cyclopts import App

from gateway.cli.options import Redis, open_tenant

flag = App(name="flag", help="Set, clear and count flags, for segments such as flag:beta.")


@flag.command(name="set")
async def set_flag(tenant: str, flag: str, users: list[str], /, *, store: Redis = None) -> None:
    """Set a flag for users."""
    async with open_tenant(tenant, store) as target:
        await target.set_flag(flag, users)


@flag.command
async def clear(tenant: str, flag: str, users: list[str], /, *, store: Redis = None) -> None:
    """Clear a flag for users."""
    async with open_tenant(tenant, store) as target:
        await target.clear_flag(flag, users)


@flag.command
async def delete(tenant: str, flag: str, /, *, store: Redis = None) -> None:
    """Clear a flag for everyone."""
    async with open_tenant(tenant, store) as target:
        await target.delete_flag(flag)


@flag.command
async def show(tenant: str, flag: str, users: list[str] | None = None, /, *, store: Redis = None) -> None:
    """Print those of the users who have a flag, or else everyone who has it, one a line."""
    async with open_tenant(tenant, store) as target:
        for user in await target.flagged(flag, users):
            print(user)


@flag.command
async def count(tenant: str, flag: str, /, *, store: Redis = None) -> None:
    """Print how many users have a flag."""
    async with open_tenant(tenant, store) as target:
        print(await target.count_flag(flag))


@flag.command(name="list")
async def list_flags(tenant: str, /, *, store: Redis = None) -> None:
    """Print every flag and its count, separated by a tab."""
    async with open_tenant(tenant, store) as target:
        for row in (await target.flags()).items():
            print(*row, sep="\t")
