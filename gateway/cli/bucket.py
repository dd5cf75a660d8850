"""`gateway bucket`."""

import re
from contextlib import suppress

from gateway.cli import operations
from gateway.cli.options import Redis, open_tenant
from gateway.protocol.errors import BadRequest

_SEVERAL_WEIGHTS = re.compile(r"=\s*[\d.]+%?[,;\s]")

bucket = operations.group("bucket")


@bucket.command
async def assign(tenant: str, experiment: str, users: list[str], /, *, weight: list[str], store: Redis = None) -> None:
    """Give each user who has no bucket one by weights, and print each user and their bucket.

    Args:
        tenant: The users' tenant.
        experiment: The experiment's name.
        users: The users to assign.
        weight: A bucket and its share, such as a=90. Repeat it for each bucket.
    """
    weights = _parse_weights(weight)
    async with open_tenant(tenant, store) as target:
        operations.print_result(await target.assign_buckets(experiment, users, weights))


def _parse_weights(texts: list[str]) -> dict[str, float]:
    """An assignment lasts, so `a=90,b=10` must not be taken for one bucket named `a=90,b`."""
    with suppress(ValueError):
        weights = {name: float(share) for name, share in (text.rsplit("=", 1) for text in texts)}
        if len(weights) == len(texts) and not any(map(_SEVERAL_WEIGHTS.search, weights)):
            return weights
    raise BadRequest("Give each bucket once, in a --weight BUCKET=NUMBER of its own: --weight a=90 --weight b=10.")
