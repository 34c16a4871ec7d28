import pandas as pd
import pytest

from fanfold.core.errors import InputError
from tests.documents.making import fields_of, read, save

YEARS = ["Shop", "2025 Sales", "2025 Returns", "2026 Sales", "2026 Returns"]


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ("Shop,2025,,2026,\n,Sales,Returns,Sales,Returns", "North,1,2,3,4", YEARS),
        (",2025,,2026,\nShop,Sales,Returns,Sales,Returns", "North,1,2,3,4", YEARS),
        ("Shop,2025,2025,2026,2026\nShop,Sales,Returns,Sales,Returns", "North,1,2,3,4", YEARS),
        ("Our shops,,,,\n,2025,,2026,\nShop,Sales,Returns,Sales,Returns", "North,1,2,3,4", YEARS),
        (",A,,B,\nid,x,y,x,y", "a,b,c,d,e", ["id", "A x", "A y", "B x", "B y"]),
        ("A,,B,\nid,x,text,x", "a,1,c,2", ["id", "A x", "text", "B x"]),
        ("Shop,Sales,\n,2025,2026", "North,1,2", ["Shop", "Sales 2025", "Sales 2026"]),
        ("Who,,Where,\nName,Mail,Street,Town", "a,b,c,d", ["Who Name", "Who Mail", "Where Street", "Where Town"]),
        ("Shop,A,,,\n,x,,y,\n,m,n,m,n", "North,1,2,3,4", ["Shop", "A x m", "A x n", "A y m", "A y n"]),
        ("Who,Why?,Pets,\n,Response,Cat,Dog", "7,a,Cat,Dog", ["Who", "Why? Response", "Pets Cat", "Pets Dog"]),
        ("Who,Why?\n,Open-Ended Response", "7,a", ["Who", "Why?"]),
        ("Who,Q1,Q2\nName,How was it?,Why?", "a,b,c", ["Who", "Q1", "Q2"]),
        ("Key,Tag,Tag,Tag 2", "a,b,c,d", ["Key", "Tag", "Tag 3", "Tag 2"]),
        ("Open issues\nKey,Owner,Tag,Tag", "a,b,c,d", ["Key", "Owner", "Tag", "Tag 2"]),
    ],
)
def test_an_ordinary_header_names_each_column_and_is_reported(here, header, row, names):
    rows, notes = read(save(here / "a.csv", f"{header}\n{row}\n"))
    assert [each.fields for each in rows] == [dict(zip(names, row.split(","), strict=True))]
    assert notes


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_two_levels_of_columns_as_pandas_saves_them(here, name):
    columns = pd.MultiIndex.from_product([["2025", "2026"], ["Sales", "Returns"]])
    frame = pd.DataFrame([list("abcd")], pd.Index(["North"], name="Shop"), columns)
    (frame.to_csv if name == "a.csv" else frame.to_excel)(name)
    assert fields_of(name) == [dict(zip(YEARS, ["North", *"abcd"], strict=True))]


@pytest.mark.parametrize(
    "content",
    [
        "Key,Owner,Tag,Tag\nA-1,,x,y\nA-2,me,z,\n",
        "Key,Tag,Tag,Link,Link\nA-1,x,y,p,q\nA-2,z,,r,\n",
        "Key,n,n,m,m\nA-1,0,0,0,0\nA-2,1,2,3,4\n",
        "Key,n,n,m,m\nA-1,1,2,1,2\nA-2,3,4,5,6\n",
        "Key,Tag,Tag,Old,Old\nA-1,x,y,x,y\nA-2,z,,r,\n",
        "id,Q1,Q2\na,Why?,How?\nb,When?,Who?\n",
        "id,Q1,Q2\na,Why not?,Fine\nb,Good,Bad\n",
        "id,text\nfirst,What is it?\nb,Tell me\n",
        "kind,text\ntext,What is it?\nimage,Tell me\n",
        "id,label,text\na,label,What is it?\nb,other,Tell me\n",
    ],
)
def test_a_first_row_that_may_be_data_is_not_lost(here, content):
    assert len(fields_of(save(here / "a.csv", content))) == 2


def test_a_name_over_two_columns_of_data_is_refused(here):
    with pytest.raises(InputError, match=r"line 2: .* name every column"):
        read(save(here / "a.csv", "Team,Name,\nRed,Ann,Lee\nBlue,Bo,Wu\n"))


def test_a_row_of_units_is_read_and_reported(here):
    rows, (note,) = read(save(here / "a.csv", "part,mass\nname,kg\nbolt,2\nnut,1\n"))
    assert len(rows) == 3
    assert "line 2 has words where later rows have numbers" in note
