"""The examples in the docs."""

import re
from typing import NamedTuple

from loadtest.harness.gateway_process import ROOT


class Block(NamedTuple):
    language: str
    title: str
    text: str


def blocks(page, replacements=None):
    """The fenced blocks of a page under docs/, with its addresses and paths replaced by the test's own."""
    text = (ROOT / "docs" / page).read_text()
    if replacements:
        assert all(old in text for old in replacements)
        text = re.sub("|".join(map(re.escape, replacements)), lambda old: str(replacements[old[0]]), text)
    return [Block(*found) for found in re.findall(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', text, re.M | re.S)]


def write_examples(page, folder, replacements=None):
    """Saves each block that has a title under that name."""
    for block in blocks(page, replacements):
        if block.title:
            (folder / block.title).write_text(block.text)
