"""Deployments that are locked down as the manual says."""

import re

from loadtest.local_redis import SHAPES, Security
from tests.support.gateway_process import ROOT

ODD_PASSWORD = "p#ss@w/rd%41 ,:?&é"


def documented_rule(prefix=""):
    """The rights that the manual gives the gateway's Redis user."""
    manual = (ROOT / "docs/redis-topologies.md").read_text("utf-8")
    rule = re.search(r"^ACL SETUSER gateway on >\S+ (.*?)```", manual, re.MULTILINE | re.DOTALL)[1]
    return " ".join(rule.split()).replace("gw:", prefix)


def restricted(shape):
    """A deployment whose URL logs in with an awkward password and the documented rights."""
    security = Security(password=ODD_PASSWORD, rule=documented_rule())
    return SHAPES[shape](replicas=int(shape == "sentinel"), security=security)
