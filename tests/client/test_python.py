"""What a program can hand to a client, and what it gets back."""

import datetime
import sqlite3

import pandas
import pytest
from pydantic import BaseModel, Field, field_validator

import fanfold
from tests.harness import MODEL, marker

JOB = {"model": MODEL, "prompt": "Summarise this."}
PLUGIN = """
from pydantic import BaseModel, field_validator

class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        if number % 2:
            raise ValueError("it must be even")
        return number
"""


def model_allowing(*allowed):
    class Colour(BaseModel):
        name: str = Field(alias="colourName")

        @field_validator("name")
        @classmethod
        def is_allowed(cls, name):
            if name.lower() not in allowed:
                raise ValueError("that is not on the palette")
            return name.lower()

    return Colour


@pytest.mark.parametrize(
    "index",
    [
        [7, 5, 3, 1],
        ["a", "a", "b", "c"],
        pandas.Index(list("wxyz"), name="id"),
        pandas.date_range("2027-01-01", periods=4, tz=datetime.UTC),
        pandas.MultiIndex.from_product([[1, 2], ["x", "y"]]),
    ],
    ids=["numbers", "repeats", "named", "dates", "levels"],
)
@pytest.mark.parametrize("options", [{}, {"sample": 2}])
def test_a_table_has_the_index_of_the_frame(embedded, index, options):
    frame = pandas.DataFrame({"text": [marker(number) for number in range(4)]}, index=index)[1:]
    handle = embedded.client().submit(JOB, frame, **options)
    handle.wait()
    table = handle.table()
    assert len(table) == options.get("sample", 3)
    assert set(table["output"].items()) <= set(frame["text"].items())
    assert len(table.merge(table, on="id")) == len(table)


def test_a_table_says_that_rows_have_yet_to_end(embedded, provider):
    provider.hold()
    handle = embedded.client().submit(JOB, ["a", "b"])
    with pytest.warns(UserWarning, match="0 of its 2 rows had ended. Call wait"):
        assert handle.table().empty
    provider.release()


def test_validators_run_and_each_job_has_its_own(embedded, provider):
    provider.configure(rules=[{"contains": "palette", "json": {"colourName": "BLUE"}}, {"json": {"colourName": "Red"}}])
    client, job = embedded.client(), embedded.job()
    handles = [client.submit(job, ["a"], returns=model_allowing(name)) for name in ("red", "blue")]
    assert [handle.wait().data for handle in handles] == [{"colourName": "red"}, {"colourName": "blue"}]


def test_workers_run_the_validators_of_a_plugin_and_others_bring_a_warning(cluster, provider):
    provider.configure(rules=[{"contains": "be even", "json": {"number": 2}}, {"json": {"number": 1}}])
    cluster.set(plugins=cluster.write("models.py", PLUGIN))
    cluster.worker()
    client, own_import = cluster.client(), {}
    exec(PLUGIN, own_import)  # noqa: S102
    assert client.submit(JOB, ["a"], returns=own_import["Even"]).wait().data == {"number": 2}

    provider.configure(rules=[{"json": {"colourName": "Red"}}])
    with pytest.warns(UserWarning, match="validators of Colour will not run, since the workers cannot import it"):
        handle = client.submit({**JOB, "output": {"schema": model_allowing("blue")}}, ["a"])
    assert handle.wait().data == {"colourName": "Red"}


def test_a_model_without_validators_is_the_same_job_as_its_schema(embedded, provider):
    class Plain(BaseModel):
        day: datetime.date

    provider.hold()
    client = embedded.client()
    assert len({client.submit(JOB, ["a"], returns=each).id for each in (Plain, Plain.model_json_schema())}) == 1
    provider.release()


def test_a_registered_workflow_is_a_job(embedded):
    async def shout(run, row, ending):
        return (await run.query(row["text"])).content.upper() + ending

    client = embedded.client()
    with pytest.raises(fanfold.InputError, match="registered with"):
        client.submit(shout, ["a"])
    handle = client.submit(fanfold.workflow(shout), [marker(1)], model=MODEL, inputs={"ending": "!"})
    assert handle.wait().output == "<<DOC-1>>!"


def test_an_estimate_sends_nothing_but_its_sample(embedded, provider):
    client, rows = embedded.client(), [marker(number) for number in range(20)]
    found = client.estimate(JOB, rows, model="openai/gpt-4o-mini")
    assert (found.rows, found.queries, provider.bill().requests) == (20, 20, 0)
    assert 0 < found.cost[0] < found.cost[1]
    assert (client.estimate(JOB, rows, sample=4).sampled_rows, provider.bill().requests) == (4, 4)
    with pytest.raises(fanfold.InputError, match="an iterator"):
        client.estimate(JOB, iter(rows), sample=4)


def test_rows_are_read_on_the_callers_thread_and_their_error_leaves_nothing(embedded):
    database, client = sqlite3.connect(":memory:"), embedded.client()

    def rows(query):
        return (text for (text,) in database.execute(query))

    assert client.submit(JOB, rows("VALUES ('a'), ('b')"), model="echo").wait().rows.ok == 2
    with pytest.raises(sqlite3.OperationalError, match="overflow"):
        client.submit(JOB, rows("VALUES ('a'), ('b'), ('c'), (abs(-9223372036854775807 - 1))"))
    assert len(client.jobs()) == 1
    database.close()


def test_a_list_with_a_databases_url_is_not_sent_as_a_text(embedded):
    with pytest.raises(fanfold.InputError, match="names a file or table") as refusal:
        embedded.client().submit(JOB, ["postgresql://me:open-sesame@localhost/shop#notes"])
    assert "open-sesame" not in str(refusal.value)


async def test_a_small_job_takes_three_commits_and_nothing_polls_for_it(cluster):
    with cluster.environment():
        client = fanfold.AsyncClient()
    commit, commits = client._store._commit, []
    client._store._commit = lambda operations: commits.append(operations) or commit(operations)
    async with client:
        for number in range(200):
            await client.submit(JOB, [marker(number)])
    assert 600 <= len(commits) < 700
