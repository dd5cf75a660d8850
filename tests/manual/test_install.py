"""The package works when it is installed away from the checkout."""

import shutil
import site
import subprocess
import sys
import venv

import pytest
from playwright.async_api import expect

from loadtest.harness.gateway_process import ROOT
from tests.support.browser import browser_page
from tests.support.chat import Window
from tests.support.demo import Demo
from tests.support.programs import running
from tests.support.waiting import require_program


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the files as they are now, so that uncommitted changes are tested too."""
    source, git = tmp_path / "source", require_program("git")
    shutil.copytree(ROOT / "gateway", source / "gateway")
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in ["init", "--quiet"], ["add", "."], [*identity, "commit", "--message", "Test"]:
        run(git, *step, cwd=source)
    return source


@pytest.mark.parametrize("origin", ["wheel", "git"])
async def test_the_installed_demo_runs_with_its_pages_and_scripts(origin, source, tmp_path):
    home = tmp_path / "an environment"
    venv.create(home, symlinks=True)
    # The dependencies are borrowed from this environment, after the new one's own packages.
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    options = ["--quiet", "--no-deps", "--no-build-isolation"]
    target = f"git+{source.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *options, "--wheel-dir", tmp_path, source)
        [target] = tmp_path.glob("*.whl")
    run(home / "bin/python", "-m", "pip", "install", *options, "--ignore-installed", target)
    shutil.rmtree(source)
    where = run(home / "bin/python", "-c", "import gateway; print(gateway.__file__)", cwd=tmp_path)
    assert where.startswith(str(packages))

    async with Demo([home / "bin/gateway"], cwd=tmp_path) as demo, browser_page() as page:
        await page.goto(demo.link("Chat"))
        async with running("sh", "-c", demo.command(" listen "), cwd=tmp_path) as listener:
            await listener.frame()
            await Window(page, "ada").say("eng", "Installed")
            assert (await listener.frame())["op"] == "typing"
            assert (await listener.frame())["data"] == {"text": "Installed"}
        await page.goto(demo.link("Console"))
        await page.get_by_role("button", name="acme", exact=True).click()
        await expect(page.locator("#team-rows tr")).to_have_count(4)
