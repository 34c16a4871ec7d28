"""What the first pages and the example settings show is what there is. test_manual.py runs the commands."""

import re

from fanfold.core.datafile import parse_data
from fanfold.core.settings import Settings
from tests.harness import ROOT

QUICKSTART = (ROOT / "docs/quickstart.md").read_text(encoding="utf-8")


def test_the_example_settings_show_every_setting():
    text = (ROOT / "config/fanfold.toml").read_text(encoding="utf-8")
    assert [name for name in Settings.model_fields if not re.search(rf"(?m)^#?\[?{name}( =|[].])", text)] == []


def test_the_quickstart_shows_the_job_that_it_runs():
    [shown] = re.findall(r"(?ms)^```yaml\n(.*?)^```", QUICKSTART)
    job = parse_data((ROOT / "tasks/extract.yaml").read_text(encoding="utf-8"), "job")
    assert {**parse_data(shown, "shown"), "model": job["model"]} == job


def test_the_readme_shows_the_job_that_it_runs():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    [shown] = re.findall(r"(?ms)^```yaml\n(.*?)^```", readme)
    [path] = re.findall(r"(?m)^\$ fanfold run (\S+)", readme)
    assert (ROOT / path).read_text(encoding="utf-8").endswith(shown)


def test_the_quickstart_installs_the_extras_that_it_uses():
    [extras] = re.findall(r'pip install "\.\[(.*)]"', QUICKSTART)
    assert {"documents", "web"} <= set(extras.split(","))
