import contextlib
import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core.errors import InputError
from fanfold.documents.read.delimited import delimited_records
from tests.documents.making import fields_of, ids_of, read, save

CLEAN = 'ref,Größe in m,note\n007,3.10,"a, b; ""c""\nd"\n1e3,NA,\n'
EXPECTED = [
    {"ref": "007", "Größe in m": "3.10", "note": 'a, b; "c"\nd'},
    {"ref": "1e3", "Größe in m": "NA", "note": ""},
]


def written(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return stream.getvalue()


GRID = list(csv.reader(io.StringIO(CLEAN)))
SAME = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": written(GRID, lineterminator="\r\r\n"),
    "semicolons": written(GRID, delimiter=";"),
    "tabs": written(GRID, delimiter="\t"),
    "bars": written(GRID, delimiter="|"),
    "all quoted": written(GRID, quoting=csv.QUOTE_ALL),
    "sep line": "sep=:\n" + written(GRID, delimiter=":"),
    "empty rows": "\n" + CLEAN.replace("1e3", "  \n,,\n1e3") + ",,\n\n",
    "spaces": CLEAN.replace("ref,", " ref , ").replace("3.10,", " 3.10 , "),
    "decomposed header": CLEAN.replace("ö", "o\u0308"),
    "trailing separator": written([*row, ""] for row in GRID),
    "empty column": written([row[0], "", *row[1:]] for row in GRID),
    "title": "Stock list\n" + CLEAN,
    "title and gap": "Stock\n\n" + CLEAN,
    "padded title": "Stock,,\n" + CLEAN,
    "title with a comma": "Stock, March\n\n" + written(GRID, delimiter=";"),
    "export details": "Stock list\nExported,2024-01-31\nSite,North\n\n" + CLEAN,
    "repeated header": CLEAN.replace("1e3", "ref,Größe in m,note\n1e3"),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_table_as_people_save_it_gives_the_clean_result(here, variant):
    assert fields_of(save(here / "a.csv", SAME[variant])) == EXPECTED


def test_other_extensions_and_encodings_give_the_clean_result(here):
    assert fields_of(save(here / "a.TSV", SAME["tabs"].encode("utf-16")), encoding="utf-16") == EXPECTED
    assert fields_of(save(here / "a.csv.gz", gzip.compress(CLEAN.encode()))) == EXPECTED


def test_the_id_column_is_found_in_any_case_and_a_row_knows_its_line(here):
    rows, _ = read(save(here / "a.csv", 'Text, ID \n"two\nlines",a\nx,b\n'))
    assert [(row.id, row.origin) for row in rows] == [("a", "a.csv, line 2"), ("b", "a.csv, line 4")]


def test_one_column_is_not_split_at_its_punctuation(here):
    save(here / "a.csv", 'comment\ngood; fast\n"late; slow, too"\nfine; thanks\n')
    assert [fields["comment"] for fields in fields_of("a.csv")] == ["good; fast", "late; slow, too", "fine; thanks"]


def test_a_row_after_an_empty_one_is_not_taken_for_the_header(here):
    save(here / "a.csv", "town,state\nTacoma,WA\n\nBoise,ID\nSalem,OR\n")
    assert [fields["town"] for fields in fields_of("a.csv")] == ["Tacoma", "Boise", "Salem"]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Stock list\nid,text\na,b\n", "line 2 is taken as the header (id, text)"),
        (",id,text\n0,a,b\n", "called 'row number'"),
        ("id,amount\na,1\nTotal,1\n", "line 3 looks like a totals row"),
        ("What is the capital of France?\nAnd of Peru?\n", "line 1 is taken as the name of the only column"),
    ],
)
def test_what_was_assumed_is_said(here, content, note):
    assert note in " ".join(read(save(here / "a.csv", content))[1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\na,one, two\nb,three, four\n", "line 2: this row has 3 values and the header names 2"),
        ("ref,note\na,one, two\nb,three, four\n", "line 2: this row has 3 values"),
        ("comment\nGood, fast\nBad, slow\n", "line 2: this row has 2 values"),
        ("id;text\na;x\nb\n", "line 3: the header has 2 columns and this row has 1"),
        ("id,text,text\na,b,c\n", "columns 2 and 3 of the header are both named 'text'"),
        ("id,,text\na,,c\nd,e,f\n", "line 3: column 2 has a value but no name"),
        ('id,text\na,"open\nb,x\n', "line 2: .* closing quote is missing"),
        ('id,text\na,"open\nb,"x"\n', "line 2: .* has text after it, on line 3"),
        ("1,first\n2,second\n", "line 1: this looks like data, not a header"),
        ("item;price, net\nbolt;3,50\n", "both ',' and ';' could be"),
        ("id,text\na,b\0\n", "line 2: it holds NUL bytes"),
        ("id,text\na,b\n".encode("utf-16"), "--encoding utf-16"),
        ("id,text\na,Zoë\n".encode("cp1252"), "line 2: the text is not in the utf-8 encoding"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(here, content, message):
    with pytest.raises(InputError, match=message):
        read(save(here / "a.csv", content))


def test_a_very_long_cell_is_read_and_the_csv_module_is_left_as_it_was(here):
    before = csv.field_size_limit()
    text = "a line; of, text\n" * 100_000
    assert fields_of(save(here / "a.csv", written([["id", "text"], ["a", text]]))) == [{"id": "a", "text": text}]
    assert csv.field_size_limit() == before < len(text)


def test_a_header_alone_is_no_rows(here):
    assert ids_of(save(here / "a.csv", "id,text\n")) == ids_of(save(here / "b.csv", "")) == []


cells = st.text(" ,;|\t\"'\nab0é", max_size=8).map(lambda text: f"x{text}x") | st.sampled_from(["", "007", '"'])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(["id", "text", "first name", "Größe", "n"]), min_size=1, max_size=4, unique=True),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.data(),
)
def test_whatever_the_standard_writer_writes_is_read_back(names, separator, quoting, data):
    rows = data.draw(st.lists(st.lists(cells, min_size=len(names), max_size=len(names)), max_size=6))
    if len(names) == 1:
        quoting = csv.QUOTE_ALL
    lines = io.StringIO(written([names, *rows], delimiter=separator, quoting=quoting))
    found = [fields for fields, _ in delimited_records(lines, "a.csv", ",", [])]
    assert found == [dict(zip(names, row, strict=True)) for row in rows if any(row)]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*',;\t"\n\n 1a', "id", "sep="]), max_size=25).map("".join))
def test_any_text_gives_rows_of_the_same_columns_or_an_input_error(text):
    with contextlib.suppress(InputError):
        assert len({tuple(fields) for fields, _ in delimited_records(io.StringIO(text), "a.csv", ",", [])}) <= 1
