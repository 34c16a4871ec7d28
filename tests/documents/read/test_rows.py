import gzip
import io
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core.errors import InputError
from fanfold.documents import formats
from fanfold.documents.read import json_tables
from fanfold.documents.read.rows import ReadOptions, ReadReport, read_rows
from tests.documents.making import fields_of, ids_of, pdf, read, save


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_an_id_keeps_its_type_and_a_row_without_one_goes_by_position(here):
    save(here / "a.jsonl", '{"id": "007"}\n\n{"id": 7}\n{"text": "x"}\n{" ID ": 123456789012345678901234567890}\n')
    rows, _ = read("a.jsonl")
    assert [row.id for row in rows] == ["007", 7, 2, 123456789012345678901234567890]
    assert rows[1].origin == "a.jsonl, line 3"


def test_positions_carry_the_path_when_there_are_several_files(here):
    for name in "ab":
        save(here / f"{name}.jsonl", jsonl([{"text": "x"}] * 2))
    assert ids_of("./b.jsonl", "a.jsonl") == ["b.jsonl#0", "b.jsonl#1", "a.jsonl#0", "a.jsonl#1"]


def test_an_empty_id_is_reported_and_is_an_error_in_a_chosen_column(here):
    save(here / "a.csv", "id,text\na,x\n,y\n")
    rows, notes = read("a.csv")
    assert [row.id for row in rows] == ["a", 1]
    assert "empty id" in notes[0]
    with pytest.raises(InputError, match="line 3: the id column 'id' is empty"):
        read("a.csv", id_column="ID")
    with pytest.raises(InputError, match="Did you mean 'text'"):
        read("a.csv", id_column="txet")


@pytest.mark.parametrize("between", [0, 7_000, 11_000])
def test_a_duplicate_id_is_named_with_both_places_however_far_apart(here, between):
    save(here / "a.jsonl", jsonl([{"id": 1}, *({"id": f"r{n}"} for n in range(between)), {"id": "1"}, {"id": "z"}]))
    with pytest.raises(InputError, match=rf"line {between + 2}: duplicate id '1', first used at a\.jsonl, line 1\."):
        read("a.jsonl")


def test_a_folder_is_read_in_order_and_what_is_left_out_is_counted(here):
    for name in ("b.md", "a/z.txt", "a/b/c.TXT", ".hidden.txt", ".git/x.txt", "~$lock.docx", "x.pages", "y.pages", "z"):
        save(here / "docs" / name, "text")
    (here / "docs/a/loop").symlink_to("..")
    os.mkfifo(here / "docs/pipe.txt")
    rows, notes = read("./docs/")
    assert [row.fields for row in rows] == [
        {"id": name, "text": "text"} for name in ("docs/a/b/c.TXT", "docs/a/z.txt", "docs/b.md")
    ]
    assert notes == ["Skipped 3 files of a kind that fanfold does not read: 2 .pages, 1 no extension."]


def test_a_folder_of_many_tables_does_not_flood_the_user_with_notes(here):
    for number in range(25):
        save(here / f"d/{number}.csv", "Stock list\nref,text\na,b\n")
    rows, notes = read("d")
    assert (len(rows), len(notes), notes[-1]) == (25, 21, "Notes on further files are left out: 5 of them.")


def test_a_glob_reads_each_match_once_and_a_real_name_is_not_a_glob(here):
    for name in ("d/a.txt", "d/e/b.txt", "d/e/c.py", "d [1].txt"):
        save(here / name, "text")
    assert ids_of("d/**") == ids_of("d/**/*.txt") == ["d/a.txt", "d/e/b.txt"]
    assert ids_of("d/*/*.py") == ["d/e/c.py"]
    assert ids_of("d [1].txt") == ["d [1].txt"]


def test_ids_can_be_relative_to_a_root(tmp_path):
    save(tmp_path / "up" / "a.txt", "text")
    assert ids_of(tmp_path / "up", root=tmp_path / "up") == ["a.txt"]


def test_a_sample_is_repeatable_in_input_order_and_within_any_larger_one(here):
    save(here / "a.jsonl", jsonl({"id": n} for n in range(1000)))
    small = ids_of("a.jsonl", sample=10)
    assert small == sorted(small) == ids_of("a.jsonl", sample=10)
    assert len(small) == 10
    assert max(small) > 500 > min(small)
    assert set(small) < set(ids_of("a.jsonl", sample=20))
    assert ids_of("a.jsonl", limit=3) == [0, 1, 2]
    assert ids_of("a.jsonl", ids=["9", " 4"]) == [4, 9]


@pytest.mark.parametrize("selection", [{"limit": 1}, {"ids": ["d/a.txt"]}, {"sample": 1, "ids": ["d/a.txt"]}])
def test_only_the_chosen_documents_are_opened(here, selection):
    save(here / "d/a.txt", "fine")
    save(here / "d/b.txt", b"\xff")
    assert ids_of("d", **selection) == ["d/a.txt"]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.jsonl", '{"a": 1}\n{"a": \n', {}, "line 2, column 6: not valid JSON"),
        ("a.jsonl", '{"a": 1} {"a": 2}', {}, "extra data"),
        ("a.jsonl", '[{"a": 1}]', {}, "this is an array"),
        ("a.jsonl", '{"a": 1, "a": 2}', {}, "'a' appears twice"),
        ("a.jsonl", '{"id": [1]}', {}, "cannot be the id"),
        ("a.jsonl", '{"id": true}', {}, "cannot be the id"),
        ("a.jsonl", '{"Id": 1, "ID": 2}', {}, "both 'Id' and 'ID'"),
        ("a.jsonl", '{"$document": {}}', {}, "reserved"),
        ("a.jsonl", '{"id": 1}', {"ids": ["1", "2"]}, "no row has the id '2'"),
        ("a.jsonl", "{}", {"limit": 0}, "at least 1"),
        ("a.jsonl", "{}", {"encoding": "utf-9"}, "'utf-9' is unknown"),
        ("a.jsonl", "{}", {"encoding": "hex"}, "'hex' is unknown"),
        ("a.jsonl", "{}", {"sheet": "x"}, "none among the inputs"),
        ("a.jsonl", b'{}\n{}\n{"a": "\xe9"}', {}, "line 3: the text is not in the utf-8 encoding"),
        ("a.json", '[{"a": 1},\n{"a": 2}', {}, "line 2: .* cut short"),
        ("a.json", '[{"a": 1},\n\n{a: 2}]', {}, "line 3: not valid JSON"),
        ("a.json", "[1, 2]", {}, "item 1: a row must be an object"),
        ("a.txt", "text".encode("utf-16"), {}, "--encoding utf-16"),
        ("a.txt", "text".encode("utf-16-le"), {}, "NUL bytes.*--encoding"),
        ("a.txt", "text", {"id_column": "key"}, "the inputs are documents"),
        ("a.pages", "x", {}, r"Save it as \.docx"),
        ("a.jsonl.gz", "plain", {}, "compressed data is damaged"),
        ("a.jsonl.gz", gzip.compress(b"{}\n" * 99)[:-9], {}, "cut short"),
    ],
)
def test_bad_input_is_refused_with_its_place_and_cause(here, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(save(here / name, content), **options)


def test_a_missing_file_is_refused_even_if_the_limit_stops_short_of_it(here):
    save(here / "report.txt", "text")
    with pytest.raises(InputError, match=r"reprot\.txt: no such file or folder\. Did you mean 'report\.txt'"):
        read("report.txt", "reprot.txt", limit=1)
    with pytest.raises(InputError, match="no file matches"):
        read("*.pdf")
    with pytest.raises(InputError, match="name this file twice"):
        read("report.txt", ".")


def test_text_is_the_same_however_it_was_saved(here):
    for name, content, encoding in [
        ("a.txt", "\ufeffZoë\r\nb\r\n".encode(), None),
        ("b.txt", "Zoë\nb\n".encode("utf-16"), "utf-16"),
        ("c.md.gz", gzip.compress("Zoë\rb\r".encode("cp1252")), "cp1252"),
    ]:
        assert fields_of(save(here / name, content), encoding=encoding) == [{"id": name, "text": "Zoë\nb\n"}]


def test_json_that_other_programs_write_is_read(here):
    save(here / "a.jsonl", '{"n": NaN, "text": "cut \\ud83d", "whole": "\\ud83d\\ude00"}\n"bare"\n')
    assert fields_of("a.jsonl") == [{"n": None, "text": "cut \ufffd", "whole": "😀"}, {"text": "bare"}]
    assert fields_of(save(here / "b.json", '{"a":\n1}\n{"a": 2}')) == [{"a": 1}, {"a": 2}]
    assert "items of 'data'" in read(save(here / "c.json", '{"data": [{"a": 1}]}'))[1][0]
    assert read(save(here / "d.json", "[]")) == read(save(here / "e.jsonl", "")) == ([], [])


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.dictionaries(st.text(), values, max_size=3), max_size=5), st.integers(1, 9), st.booleans())
def test_a_json_array_is_read_the_same_wherever_its_pieces_end(records, size, indented):
    text = json.dumps(records, indent=1 if indented else None, ensure_ascii=indented)
    pieces = (text[start : start + size] for start in range(0, len(text), size))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_tables, "PIECE_CHARACTERS", size)
        assert [fields for fields, _ in json_tables.json_records(pieces, "a.json")] == records


def test_a_json_array_gives_its_first_rows_before_the_rest_is_read(here):
    save(here / "a.json", b"[" + b'{"text": "a row"},' * 50_000 + b"\xff")
    assert ids_of("a.json", limit=2) == [0, 1]


@pytest.mark.parametrize(
    "piped", ['\n{"id": "a", "text": "x"}\n', '[{"id": "a", "text": "x"}]', "id;text\r\na;x", "\ufeffid,text\na,x\n"]
)
def test_standard_input_is_json_or_a_table(monkeypatch, piped):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
    assert fields_of("-") == [{"id": "a", "text": "x"}]
    assert not sys.stdin.closed


@pytest.mark.parametrize("prose", ["One line of prose.\n", "Dear all, good news\nWe won, at last\n"])
def test_prose_on_standard_input_is_not_taken_for_a_table(monkeypatch, prose):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(prose.encode())))
    with pytest.raises(InputError, match="Save it to a file"):
        read("-")


def test_a_missing_extra_is_named_unless_workers_will_extract(here, monkeypatch):
    save(here / "a.pdf", pdf("text"))
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    monkeypatch.setattr(formats, "missing_extra", formats.missing_extra.__wrapped__)
    with pytest.raises(InputError, match=r'pip install "\.\[documents\]"'):
        read("a.pdf")
    assert ids_of("a.pdf", extracts_here=False) == ["a.pdf"]


def test_the_report_knows_the_inputs_before_any_row_is_taken():
    report = ReadReport()
    read_rows(["a.jsonl"], ReadOptions(), report)
    assert report.inputs == ["a.jsonl"]


def test_jsonl_in_and_out_imports_no_heavy_library(here):
    save(here / "a.jsonl", "{}")
    script = """
import sys
from fanfold.documents import chunks
from fanfold.documents.parse import extract
from fanfold.documents.write import output
from fanfold.documents.read import rows
with output.open_output("b.jsonl") as out:
    for row in rows.read_rows(["a.jsonl"], rows.ReadOptions(), rows.ReadReport()):
        out.write({"id": row.id})
print(sorted({"pyarrow", "openpyxl", "xlsxwriter", "fsspec", "PIL", "lxml", "pypdfium2"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
