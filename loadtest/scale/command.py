"""The `scale` command."""

from pathlib import Path

from cyclopts.types import PositiveFloat

from loadtest.measuring.tables import print_table, write_json
from loadtest.options import OUT, chosen
from loadtest.outbox.speed import follow
from loadtest.scale.access import access, large
from loadtest.scale.answers import answers
from loadtest.scale.compression import compression
from loadtest.scale.crowds import broadcast, move, resume, tenants, visitors
from loadtest.scale.segments import segments
from loadtest.scale.tabs import here, missed, subscriber
from loadtest.scale.trace import trace

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        *(access, large, segments, trace, follow),
        *(broadcast, resume, move, tenants, visitors),
        *(subscriber, here, missed, compression, answers),
    )
}


def scale(*scenarios: str, share: PositiveFloat = 1, out: Path = OUT) -> None:
    """Measures one large thing at a time, and fails if its outcome is wrong.

    Each scenario is a function in loadtest/scale, whose docstring says what it does. Redis's longest command is wall
    time from its slow log.

    Parameters
    ----------
    scenarios
        access, large, segments, trace, follow, broadcast, resume, move, tenants, visitors, subscriber, here,
        missed, compression, answers, or all, which is the default.
    share
        Of each scenario's full size and duration.
    out
        The directory for scale.json.
    """
    tables = {}
    for name in chosen("scenario", scenarios, [*SCENARIOS]):
        for title, rows in SCENARIOS[name](share):
            print_table(title := f"{name}: {title}", rows)
            tables[title] = rows
            write_json(out / "scale.json", share=share, **tables)
