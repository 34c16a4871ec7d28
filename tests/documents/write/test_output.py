import gzip
import json
import os
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest

from fanfold.core.errors import InputError
from fanfold.documents import limits
from fanfold.documents.frames import to_table
from fanfold.documents.read.rows import InputRow, ReadReport
from fanfold.documents.write.output import check_carry, check_output
from tests.documents.making import read, save
from tests.documents.write.writing import FAILED, csv_rows, ok, sheet_rows, shown, write

LINES = [
    ok("007", "Zoë", data={"total": 3, "status": "paid", "party": {"name": "Mill"}, "tags": ["x", "y"]}),
    ok("b", data={"total": 2.5, "party": None, "late": True}),
    FAILED,
]
COLUMNS = [
    *("id", "status", "total", "data.status", "party.name", "tags", "late"),
    *("output", "error", "promptTokens", "completionTokens", "totalTokens"),
]


def test_json_forms_hold_the_lines_unchanged(here):
    lines = [*LINES, ok(10**30, "half \ud83d")]
    for name in ("a.jsonl", "a.json", "a.jsonl.gz"):
        write(name, lines)
    assert list(map(json.loads, Path("a.jsonl").read_bytes().splitlines())) == lines
    assert json.loads(Path("a.json").read_bytes()) == lines
    assert gzip.decompress(Path("a.jsonl.gz").read_bytes()) == Path("a.jsonl").read_bytes()


def test_every_table_has_the_keys_of_all_rows_as_columns(here):
    for name in ("a.csv", "a.xlsx", "a.parquet"):
        assert write(name, LINES) == []
    text, sheet = csv_rows("a.csv"), sheet_rows(openpyxl.load_workbook("a.xlsx").active)
    typed = pq.read_table("a.parquet").to_pylist()
    for rows in (text, sheet, typed):
        assert list(rows[0]) == COLUMNS
        assert [row["id"] for row in rows] == ["007", "b", "c"]
        assert (rows[0]["output"], rows[0]["party.name"], rows[2]["error"]) == ("Zoë", "Mill", "Refused.")
    assert [row["total"] for row in sheet] == [row["total"] for row in typed] == [3, 2.5, None]
    assert (text[0]["tags"], sheet[0]["tags"], typed[0]["tags"]) == ('["x","y"]', "x\ny", ["x", "y"])
    assert Path("a.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_results_come_back_as_a_table_of_each_kind():
    expected = to_table(LINES, "arrow").to_pylist()
    assert list(expected[0]) == COLUMNS
    assert to_table(LINES, "polars").to_dicts() == expected
    assert json.loads(to_table(LINES).to_json(orient="records")) == expected
    with pytest.raises(InputError, match="Choose 'pandas'"):
        to_table(LINES, "excel")


def test_a_column_of_mixed_or_very_large_values_loses_none(here):
    lines = [ok(1, data={"n": 2**60 + 1, "v": 1}), ok("a", data={"n": 0.5, "v": "x"}), ok(2, data=[{"a": 1}])]
    write("a.parquet", lines)
    table = pq.read_table("a.parquet").to_pydict()
    assert (table["id"], table["n"]) == (["1", "a", "2"], [str(2**60 + 1), "0.5", None])
    assert (table["v"], table["data"]) == (["1", "x", None], [None, None, '[{"a":1}]'])
    write("a.xlsx", lines)
    assert sheet_rows(openpyxl.load_workbook("a.xlsx").active)[0]["n"] == str(2**60 + 1)


def test_keys_past_the_limit_on_columns_are_kept_as_json(here):
    (note,) = write("a.csv", [ok(0, data={f"k{n}": n for n in range(1000)}), ok(1, data={"extra": 1})])
    assert "over 1,000 different keys" in note
    assert csv_rows("a.csv")[1]["data"] == '{"extra":1}'


def test_input_columns_are_carried_along_without_hiding_any_other(here):
    fields = {"id": "a", "Status": "open", "Site": "North", "$document": {"data": b""}}
    write("a.csv", [ok("a")], fields, carry=["*"])
    assert list(csv_rows("a.csv")[0].items())[:4] == [
        *(("id", "a"), ("status", "ok"), ("input.Status", "open"), ("Site", "North"))
    ]
    write("a.jsonl", [ok("a")], fields, carry=["site"])
    assert json.loads(Path("a.jsonl").read_text())["input"] == {"Site": "North"}
    with pytest.raises(InputError, match=r"no column 'stie' for --keep\. Did you mean 'Site'"):
        check_carry(["stie"], InputRow("a", fields, "a.csv, line 2"))


FORMULAS = ["=1+1", "+A1", "-2+A1", "@SUM(A1)", "\t=A1", "{=A1}", "<r><t>&</t></r>", "https://example.com", "1e3", "-5"]


def test_text_stays_text_in_a_spreadsheet(here):
    lines = [ok(text, text, data={"=key": text}) for text in FORMULAS]
    write("a.xlsx", lines)
    sheet = openpyxl.load_workbook("a.xlsx").active
    assert [(row["id"], row["=key"], row["output"]) for row in sheet_rows(sheet)] == [(text,) * 3 for text in FORMULAS]
    assert all(cell.data_type != "f" and not cell.hyperlink for row in sheet for cell in row)
    (note,) = write("a.csv", lines)
    assert [row["'=key"] for row in csv_rows("a.csv")] == [f"'{text}" for text in FORMULAS[:5]] + FORMULAS[5:]
    assert "apostrophe" in note


def test_a_value_too_long_for_a_cell_is_marked_and_reported(here):
    lines = [ok("fits", "x" * 32_767), ok("long", "😀" * 20_000)]
    (note,) = write("a.xlsx", lines)
    assert "1 of them, first 'output' of row 'long'" in note
    fits, long = (row["output"] for row in sheet_rows(openpyxl.load_workbook("a.xlsx").active))
    assert fits == "x" * 32_767
    assert long.endswith("too long for a cell]")
    assert len(long.encode("utf-16-le")) <= 2 * 32_767


def test_rows_that_overflow_a_sheet_go_on_in_the_next(here, monkeypatch):
    monkeypatch.setattr(limits, "SHEET_ROWS", 3)
    (note,) = write("a.xlsx", map(ok, range(5)))
    assert "3 sheets" in note
    assert [[row["id"] for row in sheet_rows(s)] for s in openpyxl.load_workbook("a.xlsx")] == [[0, 1], [2, 3], [4]]


def test_a_workbook_is_laid_out_for_reading(here):
    write("a.xlsx", [ok("a", "word " * 500), ok("b", "two\nlines")])
    sheet = openpyxl.load_workbook("a.xlsx").active
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("B2", "A1:G3")
    assert sheet["A1"].font.b
    assert sheet["C2"].alignment.wrap_text
    assert sheet.column_dimensions["A"].width < 12 < 50 < sheet.column_dimensions["C"].width < 70
    assert [sheet.row_dimensions[row].height for row in (2, 3)] == [120, 30]


def test_a_folder_has_one_file_for_each_row_and_a_second_run_replaces_them(here):
    write("out", [ok("a"), ok("b", data={"n": 1}), FAILED])
    assert shown("out") == {"a.txt": "answer", "b.json": '{\n  "n": 1\n}\n', "c.error.txt": "Refused.\n"}
    write("out/", [ok("c")])
    assert shown("out") == {"c.txt": "answer"}
    save(here / "out/mine.txt", "notes")
    with pytest.raises(InputError, match=r"holds 'mine\.txt', which fanfold did not write"):
        check_output("out")


def test_adding_to_a_folder_keeps_the_files_of_other_rows(here):
    write("out/", [ok("a/b", "first"), ok("b", "old"), FAILED])
    write("out/", [ok("a_b", "second"), ok("c", "mended")], adding=True)
    write("out/", [ok("b", "new")], adding=True)
    files = shown("out")
    assert (files["a_b.txt"], files["b.txt"], files["c.txt"]) == ("first", "new", "mended")
    assert sorted(files.values()) == ["first", "mended", "new", "second"]
    write("out/", [ok("b")])
    assert shown("out") == {"b.txt": "answer"}


def test_no_id_leads_outside_the_folder_or_onto_another_rows_file(here):
    ids = [
        "../up",
        "/etc/x",
        "..",
        ".",
        "a/b",
        "a_b",
        "a\\b",
        "A_B",
        "nul",
        "\0",
        "é",
        "e\u0301",
        "語" * 300,
        "語" * 301,
    ]
    write("out", [ok(row_id, str(number)) for number, row_id in enumerate(ids)])
    assert [path.name for path in here.iterdir()] == ["out"]
    files = shown("out")
    assert sorted(map(int, files.values())) == list(range(len(ids)))
    assert len({name.casefold() for name in files}) == len(ids)
    assert "nul.txt" not in files


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.xlsx", "a.parquet", "folder"])
def test_output_is_written_whole_or_not_at_all(here, name):
    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in here.rglob("*")}

    def interrupted():
        yield ok("new")
        raise ConnectionError

    for _ in ("first run", "over an earlier result"):
        before = snapshot()
        with pytest.raises(ConnectionError):
            write(name, interrupted())
        assert snapshot() == before
        write(name, [])
        assert [path.name for path in here.iterdir()] == [name]


def test_a_replaced_file_keeps_its_permissions_and_links(here):
    save(here / "real.jsonl", "old").chmod(0o600)
    (here / "link.jsonl").symlink_to("real.jsonl")
    write("link.jsonl", [ok("a")])
    assert json.loads(Path("real.jsonl").read_text()) == ok("a")
    assert Path("real.jsonl").stat().st_mode & 0o777 == 0o600


def test_a_stream_is_written_to_and_not_replaced(here, capfd):
    write("-", [ok("a")])
    assert json.loads(capfd.readouterr().out) == ok("a")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    write("pipe", [ok("a")])
    assert json.loads(os.read(reader, 1000)) == ok("a")
    os.close(reader)


@pytest.mark.parametrize(
    ("given", "out", "message"),
    [
        ("in/a.csv", "in/../in/a.csv", "overwrite the input"),
        ("in/a.csv", "soft.csv", "overwrite the input"),
        ("in/a.csv", "hard.csv", "overwrite the input"),
        ("in", "hard.csv", "overwrite the input"),
        ("in", "in/", "overwrite the input"),
        ("in/a.csv", "in", "overwrite the input"),
        ("in", "in/a.csv", "overwrite the input"),
        (".", "in/", "overwrite the input"),
        ("in/*.csv", "in/results.csv", "next run would read"),
        ("**/*.txt", "answers/", "next run would read"),
        ("in", "missing/a.jsonl", "the folder missing does not exist"),
        ("in", "hard.csv/a.jsonl", "cannot write there"),
        ("in", "a.docx", r"Use one of \.jsonl"),
    ],
)
def test_an_output_that_would_do_harm_or_fail_is_refused_beforehand(here, given, out, message):
    save(here / "in/a.csv", "id\na\n")
    (here / "soft.csv").symlink_to("in/a.csv")
    (here / "hard.csv").hardlink_to("in/a.csv")
    with pytest.raises(InputError, match=message):
        check_output(out, ReadReport(inputs=[given]))


@pytest.mark.parametrize("name", ["r.jsonl", "r.json", "r.csv.gz", "r.tsv", "r.xlsx", "r.parquet", "answers/"])
@pytest.mark.parametrize("first", [ok("a"), {"id": "a", "status": "failed", "error": "No.", "consumedUsage": {}}])
def test_results_may_be_written_into_the_input_folder_and_are_not_read_as_input(here, name, first):
    save(here / "in/a.csv", "text\nété\n".encode("cp1252"))
    for _ in range(2):
        check_output(f"in/{name}", ReadReport(inputs=["in"]))
        write(f"in/{name}", [first])
        rows, notes = read("in", encoding="cp1252")
        assert [(row.id, row.fields["text"]) for row in rows] == [(0, "été")]
        assert name == "answers/" or f"earlier job's results: in/{name}." in notes[0]
    assert len(read(f"in/{name}")[0]) == 1
    with pytest.raises(InputError, match="overwrite the input"):
        check_output(f"in/{name}", ReadReport(inputs=[f"in/{name}"]))
