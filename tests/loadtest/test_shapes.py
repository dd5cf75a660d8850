"""The `shapes` run: its operations work on a tenant that has every dimension, and an excess is named."""

import pytest

from loadtest.shapes.command import Cost, find_excesses, measure
from loadtest.shapes.neighbours import NEIGHBOURS
from loadtest.shapes.shape import LIMITS, Shape
from tests.loadtest.commands import linux_only

pytestmark = linux_only


def test_every_operation_runs_on_a_small_tenant_with_all_dimensions():
    """Each fails unless every socket gets exactly its messages."""
    costs = measure(Shape.at([*LIMITS], 0.005))
    assert len(costs) == 14
    assert all(cost.command_ms <= cost.redis_ms for cost in costs.values())


@pytest.mark.parametrize("name", ["approvals", "webhooks", "events", "ids", "figures", "recovery"])
def test_a_small_neighbour_takes_no_more_than_its_share(name):
    """Times are left out, as they hold only on a quiet machine."""
    *counted, timed = sorted(NEIGHBOURS[name](0.002), key=lambda finding: "ms" in finding.what.split())
    assert [finding.value <= finding.limit for finding in counted] == [True] * (name in ("events", "ids", "figures"))
    assert "ms" in timed.what.split()


def test_a_tenant_that_offers_ten_times_its_quota_is_measured():
    """It fails unless the sockets of both nodes get the same messages. The figures need a quiet machine."""
    off_quota, p99 = NEIGHBOURS["quota"](0.002)
    assert (off_quota.value < 100, p99.value > 0) == (True, True)


def test_a_stall_a_long_command_and_quadratic_growth_are_excesses():
    small = Cost(
        delivery_ms=2, cpu_in_delivery_ms=1, command_ms=1, node_ms=100, redis_ms=100, node_mib=10, redis_mib=10
    )
    linear = Cost(
        delivery_ms=99, cpu_in_delivery_ms=90, command_ms=49, node_ms=1000, redis_ms=1000, node_mib=100, redis_mib=100
    )

    def excesses(**change):
        return [*find_excesses({"load": small}, {"load": linear._replace(**change)}, growth=10)]

    assert excesses() == []
    assert excesses(delivery_ms=100) == ["load held up the quiet tenant for 100 ms (90 of CPU)"]
    assert excesses(command_ms=50) == ["load had a Redis command of 50 ms"]
    assert excesses(node_ms=10_000) == ["load grew from 100 to 10,000 node_ms for 10 times the job"]
    assert excesses(redis_mib=1000) == ["load grew from 10 to 1,000 redis_mib for 10 times the job"]
