"""The SQL of `gateway follow --setup`."""

import re
from dataclasses import asdict
from importlib.resources import files
from typing import get_args

from gateway.protocol import items, segments
from gateway.protocol.changes import Change
from gateway.protocol.ids import MAX_ID_BYTES
from gateway.protocol.limits import MAX_GROUPS_PER_USER, MIB, Limits
from gateway.protocol.messages import MessageJson

SETUP_VERSION = 2
"""Raise it when the follower comes to need something that an earlier setup lacks."""
MAX_CHANGES_BYTES = 16 * MIB


def setup_sql(limits: Limits) -> str:
    """Its checks take their fields and limits from the protocol, so that they accept just what the SDK accepts."""
    ops = {str(change.__struct_config__.tag): change.__struct_fields__ for change in get_args(Change)}
    values = {
        **asdict(limits),
        "version": SETUP_VERSION,
        "max_id_bytes": MAX_ID_BYTES,
        "max_changes_bytes": MAX_CHANGES_BYTES,
        "max_groups": MAX_GROUPS_PER_USER,
        "message_fields": "{" + ",".join(MessageJson.__struct_fields__) + "}",
        "fields_of_op": " ".join(f"WHEN '{op}' THEN '{{op,{','.join(fields)}}}'::text[]" for op, fields in ops.items()),
        "op_names": ", ".join(ops),
        "item_seconds": items.DEFAULT_SECONDS,
        "min_item_seconds": items.MIN_SECONDS,
        "max_item_seconds": items.MAX_SECONDS,
        "max_item_bytes": min(limits.max_message_bytes, limits.max_team_item_bytes),
        "days_kept": segments.DAYS_KEPT,
        "circle": segments.CIRCLE.pattern.replace(r"\d", "[0-9]"),
        "max_latitude": segments.MAX_LATITUDE,
        "segment_forms": segments.FORMS,
        "exponent": r"[0-9][eE][-+]?[0-9]+\s*[],}]",
        # Too short for an id that is too long, or for too many ids, each of which takes at least 5 bytes.
        "usual_bytes": min(MAX_ID_BYTES, 5 * limits.max_teams, 5 * limits.max_users),
    }
    template = (files(__package__) / "setup.sql").read_text("utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda name: str(values[name[1]]), template)
