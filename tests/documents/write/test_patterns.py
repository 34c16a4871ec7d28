import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fanfold.core.errors import InputError
from fanfold.documents.read.rows import ReadOptions, ReadReport, read_rows
from fanfold.documents.write.output import check_names, check_output, open_output
from tests.documents.making import save
from tests.documents.write.writing import FAILED, ok, shown, write


def run(given, out):
    """Check and write as a job does whose answer is its row's text in capitals."""
    report = ReadReport()
    rows = read_rows([given], ReadOptions(), report)
    check_output(out, report)
    check_names(out, report, lambda name: False, one_record_a_row=True)
    rows = list(rows)
    with open_output(out, roots=report.roots) as output:
        for row in rows:
            output.write(ok(row.id, row.fields["text"].upper()), row.fields)
    return output.notes


@pytest.fixture
def tree(here):
    save(here / "docs/index.md", "one")
    save(here / "docs/guide/set up.v2.md", "two")


@pytest.mark.parametrize("given", ["docs", "docs/", "./docs", "docs/**/*.md", "{here}/docs"])
def test_a_tree_is_mirrored_however_it_is_named(tree, given):
    assert run(given.format(here=Path.cwd()), "out/fr/{path}") == []
    assert shown("out/fr") == {"index.md": "ONE", "guide/set up.v2.md": "TWO"}


def test_a_stem_has_no_extension_and_a_lone_document_no_folder(tree):
    run("docs", "all/{stem}.txt")
    run("docs/guide/set up.v2.md", "one/{path}")
    assert (set(shown("all")), set(shown("one"))) == ({"index.txt", "guide/set up.v2.txt"}, {"set up.v2.md"})


def test_a_json_file_holds_the_data_and_other_files_are_left_alone(here):
    save(here / "out/mine.txt", "notes")
    lines = [ok("a", "text", data={"team": "Red"}), ok("b", "more", data={"team": None}), FAILED]
    (note,) = write("out/{row.team}/{row.site} {id}{x}.md", lines, {"Site": "North"})
    assert "failed (1 of them)" in note
    write("out/{id}.json", lines[:1])
    assert shown("out") == {
        "mine.txt": "notes",
        "Red/North a{x}.md": "text",
        "(none)/North b{x}.md": "more",
        "a.json": '{\n  "team": "Red"\n}\n',
    }


VALUES = st.sampled_from(["..", ".", "/", "\\", "a", "A", "é", "e\u0301", " ", "\0", "nul", "\ud83d", "語" * 100])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.lists(VALUES, max_size=3).map("".join), min_size=1, max_size=5),
    st.sampled_from(["{row.name}", "{row.name}/{row.name}.md", ".{row.name}.", "{path}", "{stem}", "{stem}.md"]),
)
@example(["../a", "/a", "a", "a/a", "A"], "{path}")
def test_each_record_gets_a_file_of_its_own_within_the_folder(values, pattern):
    with tempfile.TemporaryDirectory() as folder:
        with open_output(f"{folder}/deep/out/{pattern}") as output:
            for number, value in enumerate(values):
                output.write(ok(number, str(number), data={"name": value}), {"id": value})
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        assert all(path.is_relative_to(f"{folder}/deep/out") for path in files)
        assert sorted(int(path.read_text()) for path in files) == list(range(len(values)))
        assert len({unicodedata.normalize("NFC", str(path).casefold()) for path in files}) == len(values)
    if len(set(values)) < len(values):
        assert "would have shared a file" in output.notes[0]


@pytest.mark.parametrize(
    ("given", "out", "message"),
    [
        ("a.csv", "out/{row.team}.md", r"line 3 and a\.csv, line 2 would both be out/red\.md"),
        ("a.csv", "out/{row.taem}.md", "Did you mean 'team'"),
        ("a.csv", "out/{path}", "is a row of a table"),
        ("a.csv", "out/{id}/../x.md", "names a file below its folder"),
        ("docs", "a.csv/{id}.md", "is a file"),
        ("a.csv", "{id}.csv", "could overwrite the input"),
        ("docs", "docs/{path}", "could overwrite the input"),
        ("docs", "docs/fr/{path}", "next run would read"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused_beforehand(tree, given, out, message):
    save(Path("a.csv"), "team,text\nRed,x\nred,y\n")
    before = shown(".")
    with pytest.raises(InputError, match=message):
        run(given, out)
    assert shown(".") == before


def test_a_link_does_not_lead_out_of_the_folder(here):
    save(here / "elsewhere/a.md", "mine")
    Path("out").mkdir()
    Path("out/red").symlink_to("../elsewhere")
    with pytest.raises(InputError, match="a link leads"):
        write("out/{row.team}/{id}.md", [ok("a", data={"team": "red"})])
    assert shown("elsewhere") == {"a.md": "mine"}
