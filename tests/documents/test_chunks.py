import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core.errors import InputError
from fanfold.documents.chunks import cut

texts = st.lists(
    st.sampled_from(["word", "x" * 30, " ", ". ", "\n", "\n\n", "\n# ", "。", "語", "😀", ", "]), max_size=150
)


@settings(derandomize=True, deadline=None)
@given(texts.map("".join), st.integers(1, 40))
def test_chunks_join_to_give_the_text_and_none_is_too_large(text, tokens):
    chunks = cut(text, tokens=tokens, source="a.txt")
    assert "".join(chunk["content"] for chunk in chunks) == text
    assert all(0 < chunk["usage"] <= tokens for chunk in chunks)
    assert [(c["index"], c["total"], c["partOf"]) for c in chunks] == [
        (index, len(chunks), "a.txt") for index in range(len(chunks))
    ]


@settings(derandomize=True, deadline=None)
@given(texts.map("".join), st.integers(2, 40), st.data())
def test_overlapping_chunks_cover_the_text_and_repeat_no_more_than_asked(text, tokens, data):
    overlap = data.draw(st.integers(1, tokens // 2))
    covered = 0
    for chunk in cut(text, tokens=tokens, overlap=overlap):
        start, content = chunk["start"], chunk["content"]
        assert text.startswith(content, start)
        assert chunk["usage"] <= tokens
        assert 0 <= covered - start <= overlap * 4
        assert start + len(content) > covered
        covered = start + len(content)
    assert covered == len(text)


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("An opening paragraph.\n\n", "# Heading\n\nShort.\n\nMore words follow here, on and on."),
        ("One sentence. And another.\n\n", "A third. A fourth sentence that runs on."),
        ("A sentence that ends here. ", "Another that is wrapped\nby hand, and runs on."),
        (
            "これは最初の文です。これは二番目の文で、少し長くなっています。",
            "三番目の文は、さらに長く続いていきますので、ここには入りません。",
        ),
    ],
)
def test_a_cut_falls_at_the_strongest_boundary_in_reach(first, rest):
    assert cut(first + rest, tokens=14)[0]["content"] == first


def test_an_overlap_begins_at_a_sentence():
    chunks = cut("".join(f"Sentence {n} is here. " for n in range(40)), tokens=30, overlap=10)
    for before, after in itertools.pairwise(chunks):
        assert after["content"].startswith("Sentence")
        assert after["start"] < before["start"] + len(before["content"])


def test_a_chunk_knows_its_first_and_last_page():
    text = "".join(f"Page {n} has this text.\n\n" for n in range(1, 6))
    assert [chunk["pages"] for chunk in cut(text, tokens=12, pages=range(0, len(text), 23))] == [[1, 2], [3, 4], [5, 5]]


@pytest.mark.parametrize("unit", ["x", " ", "\n", "word ", "\n ", "."])
def test_text_with_no_structure_is_cut_into_well_filled_chunks(unit):
    assert 250 <= len(cut(unit * (500_000 // len(unit)), tokens=500)) <= 255


@pytest.mark.parametrize(("tokens", "overlap"), [(0, 0), (10, -1), (10, 6)])
def test_impossible_sizes_are_refused(tokens, overlap):
    with pytest.raises(InputError, match="overlap"):
        cut("text", tokens=tokens, overlap=overlap)
