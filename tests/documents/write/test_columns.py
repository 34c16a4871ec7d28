import json
import tempfile
import tracemalloc
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fanfold.documents.frames import to_table
from tests.documents.write.writing import FAILED, csv_rows, ok, sheet_rows, shown, write

TOKENS = ["promptTokens", "completionTokens", "totalTokens"]
KEYS = st.sampled_from(["", "a", "A", "a.b", "id", "data", "status", "model", "embedding", "matches", "\ud83d"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.just("word")
SHAPES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(SHAPES, min_size=1, max_size=4))
@example(["word"])
@example([0, False, [], {}])
@example([[{"a": "word"}], {"a": "word"}])
@example([{"embedding": [1, 0.5]}, {"embedding": "word"}, {"embedding": [10**400, 0.5]}])
@example([{"matches": [{"id": 1}]}, {"matches": []}, {"matches": "word"}])
def test_every_shape_of_data_reaches_every_output(shapes):
    lines = [ok(number, "answer", data=data) for number, data in enumerate(shapes)]
    with tempfile.TemporaryDirectory() as folder:
        for name in ("a.jsonl", "a.json", "a.csv", "a.tsv", "a.xlsx", "a.parquet", "files/", "each/{id}.json"):
            write(f"{folder}/{name}", lines)
        assert json.loads(Path(folder, "a.json").read_bytes()) == lines
        assert len(shown(f"{folder}/files")) == len(lines)
        assert [json.loads(text) for _, text in sorted(shown(f"{folder}/each").items())] == [
            "answer" if data is None else data for data in shapes
        ]
        tables = [
            csv_rows(f"{folder}/a.csv"),
            sheet_rows(openpyxl.load_workbook(f"{folder}/a.xlsx").active),
            pq.read_table(f"{folder}/a.parquet").to_pylist(),
            to_table(lines, "arrow").to_pylist(),
            to_table(lines, "polars").to_dicts(),
            to_table(lines, "pandas").to_dict("records"),
        ]
    for rows in tables:
        assert list(rows[0]) == list(tables[0][0])
        assert [str(row["id"]) for row in rows] == [str(line["id"]) for line in lines]
        for row, data in zip(rows, shapes, strict=True):
            assert str(row).count("word") >= str(data).count("word")


def test_an_answer_that_is_no_object_is_the_column_data(here):
    write("a.csv", [ok("a", data="complaint"), ok("b", data=0)])
    assert [row["data"] for row in csv_rows("a.csv")] == ["complaint", "0"]


def test_an_embedding_is_a_list_of_floats(here):
    lines = [ok("a", data={"embedding": [0.25, -1]}), ok("b", data={"embedding": [1, 0]}), FAILED]
    write("a.parquet", lines)
    for table in (pq.read_table("a.parquet"), to_table(lines, "arrow"), to_table(lines, "polars").to_arrow()):
        assert table.schema.field("embedding").type.value_type == pa.float64()
        assert table["embedding"].to_pylist() == [[0.25, -1.0], [1.0, 0.0], None]


@pytest.mark.full
def test_embeddings_are_written_a_few_at_a_time(here):
    vector = [number / 7 for number in range(1000)]
    tracemalloc.start()
    write("a.parquet", (ok(number, data={"embedding": vector}) for number in range(10_000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pq.read_metadata("a.parquet").num_rows == 10_000
    assert peak < 10_000 * 1000 * 8


def test_a_line_s_optional_keys_become_columns_only_where_some_line_has_them(here):
    write("a.csv", [ok("a")])
    assert list(csv_rows("a.csv")[0]) == ["id", "status", "output", "error", *TOKENS]
    write("a.csv", [{**ok("a"), "cachedUsage": {"totalTokens": 5}}, {**ok("b"), "duplicateOf": "a"}])
    assert [(row["cachedTokens"], row["duplicateOf"]) for row in csv_rows("a.csv")] == [("5", ""), ("", "a")]
    unread = [{"what": "a chart", "page": 2}, {"what": "an attachment", "page": None}]
    write("a.csv", [ok("a#0", data={"model": "Golf"}, model="echo/small", unread=unread), {**FAILED, "step": "triage"}])
    first, second = csv_rows("a.csv")
    assert list(first) == ["id", "status", "model", "output", "error", "step", "unread", "result.model", *TOKENS]
    assert (first["model"], first["result.model"], second["step"]) == ("Golf", "echo/small", "triage")
    assert first["unread"] == "a chart (page 2); an attachment"


def test_a_quote_has_its_page_and_its_match_beside_it():
    data = {"clause": "shall pay", "terms": [{"words": "x"}, {"words": "y"}], "party": "Mill"}
    quotes = [
        {"path": "clause", "match": "exact", "start": 5, "end": 14, "page": 3},
        {"path": "terms[0].words", "match": "close", "start": 1, "end": 2, "page": 1},
        {"path": "terms[1].words", "match": "missing", "start": None, "end": None, "page": None},
    ]
    (row,) = to_table([ok("a", data=data, quotes=quotes)], "arrow").to_pylist()
    assert list(row)[2:9] == ["clause", "clause.page", "clause.match", "terms", "terms.page", "terms.match", "party"]
    assert (row["clause.page"], row["clause.match"]) == (3, "exact")
    assert (row["terms.page"], row["terms.match"]) == (["1", ""], ["close", "missing"])


def test_the_best_of_a_record_s_matches_has_columns_of_its_own():
    matches = [{"id": 7, "name": "Kettle"}, {"id": 9, "name": "Pot"}]
    none, some = to_table([ok("a", data={"matches": []}), ok("b", data={"matches": matches})], "arrow").to_pylist()
    assert (some["bestMatch.id"], some["bestMatch.name"], none["bestMatch.id"]) == (7, "Kettle", None)
    assert json.loads(some["matches"]) == matches
