"""The reference pages say what the code does, and the docs' links lead somewhere."""

import json
import re
import tomllib

import pytest

from gateway.cli import app
from gateway.node.node import _API_KEYS
from gateway.sockets.auth import TOKEN_KEYS
from gateway.store.keys import TENANT_KINDS
from gateway.webhooks.endpoint import WEBHOOK_SECRETS
from loadtest.harness.gateway_process import ROOT
from tests.support.reference import option_tables

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def page(name):
    return (ROOT / "docs" / name).read_text()


def found_in_code(pattern, files):
    return {name for file in (ROOT / "gateway").rglob(files) for name in re.findall(pattern, file.read_text())}


def prose(file):
    return re.sub(r"^ *```.*?^ *```", "", file.read_text(), flags=re.M | re.S)


def anchors(file):
    headings = re.findall(r"^#+ (.+)$", prose(file), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_settings_page_has_every_option_with_its_default_and_help():
    text, tables = page("settings.md"), option_tables().values()
    for table in tables:
        assert table in text, f"docs/settings.md should hold:\n{table}"
    assert text.count("\n| `--") == sum(table.count("\n| `--") for table in tables) > 0


def test_the_settings_page_has_every_secret():
    listed = re.findall(r"^\| `GATEWAY_(\w+)`", page("settings.md"), re.M)
    reloaded = {name.removeprefix("GATEWAY_") for name in (*TOKEN_KEYS, *_API_KEYS, *WEBHOOK_SECRETS)}
    assert set(listed) == reloaded | found_in_code(r'\bsecret\("(\w+)"\)', "*.py")


def test_the_command_line_page_has_every_command():
    def names(parent):
        return [name for name in parent if not name.startswith("-")]

    cells = " ".join(re.findall(r"^\| (`.+?) \| ", page("cli.md"), re.M))
    rows = re.findall(r"`([\w-]+) ?([a-z\\|]*)`", cells)
    listed = {(command, name) for command, names in rows for name in names.split("\\|")}
    assert listed == {(command, name) for command in names(app) for name in names(app[command]) or [""]}


def test_the_redis_page_has_every_key_and_erasing_knows_them():
    names = " ".join(re.findall(r"^\| (`.+?) \|", page("redis.md"), re.M))
    in_scripts = found_in_code(r"key\('([a-z-]+)'", "*.lua")
    in_python = found_in_code(r"""keys\.of\(["']([a-z-]+)""", "*.py")
    assert set(re.findall(r"`([a-z-]+):\{", names)) == in_scripts | in_python
    channels, short_lived = {"messages", "private"}, {"erasing", "scratch"}
    assert set(re.findall(r"`([a-z-]+):\{t\}", names)) == TENANT_KINDS | channels | short_lived
    [version] = found_in_code(r"\bFORMAT = '(\d+)'", "*.lua")
    assert f"format is version {version}," in page("redis.md")


@pytest.mark.parametrize(
    "file", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]), ids=lambda file: str(file.relative_to(ROOT))
)
def test_relative_links_resolve(file):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose(file)):
        path, _, anchor = link.partition("#")
        target = file.parent / path if path else file
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((docs/[\w/-]+\.md)", (ROOT / "README.md").read_text())
    assert {ROOT / name for name in listed} == set(ROOT.glob("docs/**/*.md"))


def test_the_manual_stays_short():
    words = sum(len(file.read_text().split()) for file in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    assert words < 28_000, "Make room: say each thing once, and leave details to --help and to the source."


def test_the_architecture_page_names_files_that_exist_and_the_packages_in_their_order():
    text = page("architecture.md")
    files = re.findall(r"`([\w/]+\.(?:py|lua))`", text)
    assert files and [name for name in files if not (ROOT / "gateway" / name).exists()] == []
    layers = PROJECT["tool"]["importlinter"]["contracts"][0]["layers"]
    assert re.findall(r"^\| `(\w+)` \|", text, re.M) == " | ".join(layers).split(" | ")


def test_the_packages_have_the_changelogs_latest_version():
    latest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    client = json.loads((ROOT / "gateway/web/client/package.json").read_text())
    assert PROJECT["project"]["version"] == client["version"] == latest
