import pytest
from pydantic import BaseModel

from fanfold.core.errors import InputError, MissingPlugin
from fanfold.core.settings import Settings
from fanfold.documents.read.rows import InputRow
from fanfold.jobs import load_job
from fanfold.jobs.plugins import load_plugins
from fanfold.jobs.prepared import prepare_job
from fanfold.prompts.builtin import register_module
from fanfold.workflows.user import workflow
from tests.jobs.running import load, run_job


class Order(BaseModel):
    items: list[str]


@workflow
async def describe_item(run, item, tone="plain"):
    return await run.query(f"{tone} {item}")


@workflow
async def describe_order(run, order: Order, *, tone):
    outcomes = await run.map(describe_item, order.items, {"tone": tone})
    return {"lines": [outcome.value async for outcome in outcomes]}


async def test_a_users_workflow_runs_from_a_job_file_and_fans_out():
    items = [f"@{number}" for number in range(40)]
    ran = await run_job({"workflow": "describe_order", "inputs": {"tone": "dry"}}, [{"items": items}])
    assert ran.values[0]["data"] == {"lines": items}
    assert sorted(ran.prompts) == sorted(f"dry {item}" for item in items)


def test_a_row_of_the_wrong_type_is_refused_before_anything_is_sent():
    job = load({"workflow": "describe_order", "options": {"tone": "dry"}})
    with pytest.raises(InputError, match=r"line 2: .*items: Input should be a valid list"):
        job.check_row(InputRow(1, {"items": 3}, "a.jsonl, line 2"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "needs the option 'tone'"),
        ({"options": {"tones": 1}}, "Did you mean 'tone'"),
        ({"prompt": "x"}, "`prompt` does nothing"),
    ],
)
def test_a_users_workflow_is_checked_against_its_signature(change, message):
    with pytest.raises(InputError, match=message):
        load({"workflow": "describe_order", **change})


@pytest.mark.parametrize("spec", [{"workflow": "absent"}, {"workflow": "default", "modules": ["absent"]}])
def test_a_process_that_lacks_the_plugin_pauses_the_job_instead_of_failing_its_rows(spec):
    with pytest.raises(MissingPlugin, match="'absent'"):
        prepare_job(spec)


async def test_a_plugins_module_contributes_fragments():
    register_module("mood", {"outputFormat": {"guide": [{"content": "- <mood>", "priority": 70}]}})
    job = {"prompt": "Go.", "modules": "mood", "output": {"guide": [{"content": "- <risk>", "priority": 40}]}}
    assert (await run_job(job, None)).prompts == ["## Output format\n\n- <mood>\n- <risk>\n\nGo."]


def test_a_plugin_file_is_imported_once_and_hides_no_module(tmp_path):
    (tmp_path / "json.py").write_text(
        "from __future__ import annotations\n"
        "import dataclasses, json\n"
        "from fanfold.workflows.user import workflow\n"
        "with open(__file__ + '.log', 'a') as log: log.write(json.dumps(1))\n"
        "@workflow\n"
        "async def from_a_file(run: Unimported, row: Later): return row.n\n"
        "@dataclasses.dataclass\n"
        "class Later:\n    n: int\n"
    )
    settings = Settings(plugins=[str(tmp_path / "json.py")] * 2)
    job = load_job({"workflow": "from_a_file"}, settings=settings)
    assert (tmp_path / "json.py.log").read_text() == "1"
    with pytest.raises(InputError, match="n: Field required"):
        job.check_row(InputRow(1, {}, "row"))


@pytest.mark.parametrize(
    ("source", "message"),
    [("\n1 / 0", r"broken\.py, line 2: ZeroDivisionError"), ("def (", "SyntaxError"), (None, "there is no file")],
)
def test_a_plugin_that_cannot_be_loaded_says_where_and_why(tmp_path, source, message):
    if source:
        (tmp_path / "broken.py").write_text(source)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            load_plugins([str(tmp_path / "broken.py")])


def test_a_missing_module_says_how_to_name_it():
    with pytest.raises(InputError, match=r"no such module.*PYTHONPATH"):
        load_plugins(["no_such_package.plugin"])
