"""Workbooks in each format. LibreOffice saved the three `office` samples from one workbook."""

import contextlib
import io
import random
import zipfile
from pathlib import Path

import pytest
import xlsxwriter

from fanfold.core.errors import InputError
from fanfold.documents.read.cells import plain_value
from tests.documents.making import fields_of, read, save

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(params=["xlsx", "xls", "ods"])
def office(request):
    return SAMPLES / f"office.{request.param}"


def values(*inputs, **options):
    return [list(fields.values()) for fields in fields_of(*inputs, **options)]


def test_each_kind_of_value(office):
    expected = {
        "id": 7,
        "code": "007",
        "postcode": "00000-1234",
        "invoice": "INV-0042",
        "day": "2024-02-01",
        "moment": "2024-02-01T09:30:00",
        "time": "09:30:00",
        "took": "26:05:00",
        "paid": True,
        "sum": 42,
        "fault": "#DIV/0!",
        "lines": "a  b\nZoë",
        "again": 5,
        "same": 5,
        "rounded": 1234.567,
        "nothing": "",
        "unseen": 0,
    }
    assert repr(fields_of(office, sheet="Values")) == repr([expected])


def test_a_percentage_is_one_whatever_else_its_format_does(office):
    changes = [change for (change,) in values(office, sheet="Percentages")]
    # For a zero that is shown as a dash, ODS holds a plain number.
    assert changes == ["12.5%", "-7%", 0 if office.suffix == ".ods" else "0%", "30%", "12%", "50%"]


def test_units_are_kept_where_a_column_mixes_them_and_else_reported(office):
    rows, (note,) = read(office, sheet="Units")
    assert [row.fields["amount"] for row in rows] == ["£80.5", "-20 €", "12 m", "$1500000", 40, "Yes"]
    assert [row.fields["fee"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert "$ in column 3" in note


def test_a_header_of_two_rows_under_a_title(office):
    (east, _), (note,) = read(office, sheet="Headers")
    assert east.fields == {
        "Clinic": "East",
        "Spring Booked": 30,
        "Spring Missed": 2,
        "Autumn Booked": 28,
        "Autumn Missed": 1,
        "Note": "new",
    }
    assert "row 3: the header is taken to go down to 4" in note


def test_a_survey_s_further_header_rows_are_not_sent(office):
    assert fields_of(office, sheet="Survey") == [
        {"StartDate": "2025-05-01", "ResponseId": "R_1", "Q1": 4, "Q2": "Quiet"}
    ]


def test_repeated_names_and_merged_hidden_and_struck_cells(office):
    rows, notes = read(office, sheet="Repeats")
    assert rows[0].fields == {"Site": "North", "Label": "a", "Label 2": "b", "Label 3": "c"}
    assert [row.fields["Site"] for row in rows] == ["North", "North", "South"]
    for note, words in zip(notes, ["hidden and filtered", "(1 of them, from row 4)", "'Label 2'"], strict=True):
        assert words in note


def test_a_hidden_sheet_is_not_offered(office):
    with pytest.raises(InputError, match=r"'Survey', 'Repeats'\. Choose one"):
        read(office)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("two-headers.xlsx", [["North", 10, 1, 12, 2], ["South", 20, 3, 22, 4]]),
        ("question-row.xlsx", [["R1", "Good", "Parking"]]),
        ("currencies.xlsx", [["Lamp", "€ 500"], ["Desk", "¥500"], ["Sand", "500 kg"]]),
        ("percent-colour.xlsx", [["A", "12%"], ["B", "-5%"]]),
        ("repeated-columns.csv", [["OPS-1", "Disk full", "Seen", "Fixed"]]),
    ],
)
def test_tables_from_other_programs(name, expected):
    assert values(SAMPLES / name) == expected


@pytest.mark.parametrize(
    ("form", "number", "expected"),
    [
        ('_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', -3, "-$3"),
        ('General" kg"', 2.5, "2.5 kg"),
        ('0.0" °C"', -4, "-4 °C"),
        ('0" CR";0" DR"', -4, "-4 DR"),
        ('0" a;b"', 4, "4 a;b"),
        ('#,##0,"k"', 4000, 4000),
        ('[>=1000]0,"k";0', 4000, 4000),
        ("[$-409]#,##0.00", 4, 4),
        ("#,##0_);[Red](#,##0)", -4, -4),
        ("0.00E+00", 4, 4),
        ("# ?/?", 0.5, 0.5),
        ("@", 4, 4),
        (";;;", 4, 4),
        ("[Blue]00000", 42, "00042"),
        ("0.0\\ %", 0.5, "50%"),
    ],
)
def test_number_formats(form, number, expected):
    assert plain_value(number, form, with_unit=True) == expected


def repacked(path, change):
    packed = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(packed, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, change(name, source.read(name)))
    return packed.getvalue()


def ods(rows):
    """The sample, with these rows before those of its first sheet."""
    row = b"<table:table-row"
    return repacked(SAMPLES / "office.ods", lambda _, part: part.replace(row, rows.encode() + row, 1))


def test_formulas_that_were_never_calculated_are_refused_or_reported(here):
    with pytest.raises(InputError, match="cell C2: its formula has no saved value"):
        read(SAMPLES / "zero-values.xlsx")
    with xlsxwriter.Workbook("some.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["given", "left"])
        sheet.write_formula(1, 0, "=2*21", None, 42)
        sheet.write_formula(1, 1, "=2*21")
    assert "a formula that gives 0 may be wrong (1 of them, first in cell B2)" in read("some.xlsx")[1][0]
    for result in ("", 'office:value-type="float" office:value="0"'):
        save(
            here / "a.ods",
            ods(f'<table:table-row><table:table-cell table:formula="of:=2" {result}/></table:table-row>'),
        )
        with pytest.raises(InputError, match="row 1, column 1: its formula has no saved value"):
            read("a.ods", sheet="1")


@pytest.mark.parametrize(
    ("rows", "columns", "text", "message"),
    [
        (10**9, 1, "a", "repeated past the limit"),
        (10**6, 10**4, "a", "repeated past the limit"),
        (1, 10**9, "a", "at most 16,384 columns"),
        (1, 1, 'a<text:s text:c="9000000000"/>', "over the limit"),
    ],
)
def test_a_few_bytes_of_ods_cannot_stand_for_a_huge_table(here, rows, columns, text, message):
    cell = f'<table:table-cell table:number-columns-repeated="{columns}"><text:p>{text}</text:p></table:table-cell>'
    save(here / "a.ods", ods(f'<table:table-row table:number-rows-repeated="{rows}">{cell}</table:table-row>'))
    with pytest.raises(InputError, match=message):
        read("a.ods", sheet="1")


def test_a_web_page_named_xls_is_named_as_such(here):
    with pytest.raises(InputError, match="not an Excel 97-2003 workbook"):
        read(save(here / "a.xls", "<table><tr><td>id</td></tr></table>"))


def test_a_damaged_workbook_gives_rows_or_an_input_error(office, here):
    chance = random.Random(1)

    def spoil(content):
        spoilt = bytearray(content)
        for _ in range(3 * bool(content)):
            spoilt[chance.randrange(len(spoilt))] = chance.choice(b"09a-\xff\0" if office.suffix == ".xls" else b"09a-")
        return bytes(spoilt)

    for _ in range(25):
        if office.suffix == ".xls":
            content = spoil(office.read_bytes())
        else:
            content = repacked(office, lambda _, part: spoil(part) if chance.random() < 0.2 else part)
        with contextlib.suppress(InputError):
            rows = fields_of(save(here / office.name, content), sheet=chance.choice("1234"))
            assert len({tuple(fields) for fields in rows}) <= 1


@pytest.mark.parametrize("name", ["shared.xlsx", "inline.xlsx", "parts.xls", "parts.ods"])
def test_part_of_a_cell_that_is_raised_or_struck_out_is_marked(here, name):
    """The two samples are LibreOffice's copies of the workbook that is made here."""
    with xlsxwriter.Workbook(here / "made.xlsx", {"constant_memory": name == "inline.xlsx"}) as book:
        sheet, raised = book.add_worksheet(), book.add_format({"font_script": 1})
        sheet.write_row(0, 0, ["count", "price", "date"])
        sheet.write_rich_string(1, 0, "10", raised, "6")
        sheet.write_rich_string(1, 1, book.add_format({"font_strikeout": True}), "100", " 120")
        sheet.write_rich_string(1, 2, "1", raised, "st", book.add_format({"bold": True}), " May")
    path = here / "made.xlsx" if name.endswith("xlsx") else SAMPLES / name
    assert fields_of(path) == [{"count": "10<sup>6</sup>", "price": "~~100~~ 120", "date": "1st May"}]
