"""The manual and the examples are true of today's code."""

import json
import re
import shutil
import sys

import pytest

import fanfold
from fanfold.cli.reference import reference
from fanfold.core.datafile import parse_data
from fanfold.core.settings import load_settings
from fanfold.jobs import load_job
from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_WITH_AWAIT = "import asyncio\nasync def main():\n{}\nasyncio.run(main())\n"


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S), 1)
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_each_python_example_runs(embedded, code):
    shutil.copytree(ROOT / "tasks", embedded.folder / "tasks")
    if re.search(r"\b(await|async with|async for) ", code):
        code = RUN_WITH_AWAIT.format(re.sub(r"(?m)^", "    ", code))
    embedded.spawn([sys.executable, embedded.write("example.py", code)]).wait(0)


@pytest.mark.parametrize("code", blocks("yaml"))
def test_each_yaml_example_is_a_valid_job(code, monkeypatch):
    monkeypatch.chdir(ROOT / "tasks")
    assert load_job(parse_data(code, "example"), settings=load_settings(), model="echo").spec


@pytest.mark.parametrize("code", blocks("toml"))
def test_each_toml_example_is_valid_settings(embedded, code):
    embedded.settings_file.write_text(code)
    assert load_settings().model_fields_set > {"home", "namespace"}


@pytest.mark.parametrize("code", blocks("console"))
def test_each_console_example_runs(site, code):
    """A `console` block's commands run as written, but against the loopback provider."""
    shutil.copytree(ROOT / "tasks", site.folder / "tasks")
    site.start_workers(1)
    commands = re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)", code)
    path = {"PATH": f"{sys.executable.rpartition('/')[0]}:{site.env['PATH']}"}
    assert commands
    site.spawn(["sh", "-ec", "\n".join(commands)], env=path).wait(0)


def test_the_reference_of_commands_has_not_drifted():
    assert (ROOT / "docs/commands.md").read_text() == reference(), "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], f"{path}#{anchor}"


def test_the_public_names_are_these_and_each_is_documented():
    """Programs depend on them, so one may be added but none removed."""
    assert fanfold.__all__ == json.loads((ROOT / "tests/public_names.json").read_text())
    manual = (ROOT / "docs/python.md").read_text()
    for name in fanfold.__all__:
        assert getattr(fanfold, name)
        assert f"`{name.removesuffix('_sync')}" in manual


def test_importing_fanfold_changes_nothing_in_the_host(embedded):
    check = """
import asyncio, gc, logging, os, resource, signal, sys, threading, warnings
def state():
    return (dict(os.environ), gc.get_threshold(), list(logging.root.handlers), logging.root.level,
            signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), threading.active_count(),
            resource.getrlimit(resource.RLIMIT_NOFILE), sys.getswitchinterval(), sys.getrecursionlimit(),
            type(asyncio.get_event_loop_policy()), sorted(os.listdir()))
before = state()
import fanfold
[getattr(fanfold, name) for name in fanfold.__all__]
assert state() == before
assert not {"celery", "redis"} & set(sys.modules)
"""
    embedded.spawn([sys.executable, "-c", check]).wait(0)
