import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core.errors import InvalidReply
from fanfold.prompts.json_text import find_json
from fanfold.prompts.parser import find_tag, find_tags, parse_reply

seeded = settings(derandomize=True, deadline=None, max_examples=80)
texts = st.text(st.characters(codec="utf-8") | st.sampled_from("{}[]\"'\\,:/*`\n"), max_size=12)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars | texts, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3), max_leaves=8
)
objects = st.dictionaries(texts, values, min_size=1, max_size=4)
prose = st.text("abc .,:!'\n", max_size=20)


def test_tags_become_text_or_json_and_the_prose_around_them_is_ignored():
    reply = 'Sure!\n```xml\n<reply>\n1 < 2 & so on\n</reply>\n<labels>["billing"]</labels><note></note>\n```'
    assert parse_reply(reply).data == {"reply": "1 < 2 & so on", "labels": ["billing"], "note": ""}


def test_an_absent_tag_differs_from_an_empty_one():
    assert [find_tag("<a></a><b/>", name) for name in "abc"] == ["", "", None]


def test_every_match_of_a_tag_is_kept():
    assert find_tags("<all><n>1</n><n>2</n></all>", "n", as_json=True) == [1, 2]
    assert parse_reply("<n>1</n><n>2</n>").data == {"n": ["1", "2"]}


def test_a_broken_tag_is_reported_with_its_text_and_the_others_are_still_read():
    parsed = parse_reply('<bad>{"a": </bad><good>yes</good><cut>half a sen')
    assert parsed.data == {"good": "yes"}
    assert [(each["tag"], each["text"]) for each in parsed.problems] == [("bad", '{"a":'), ("cut", "half a sen")]


@pytest.mark.parametrize(
    ("reply", "data"),
    [
        ("Just words.", None),
        ("As shown in [1] and [2].", None),
        ("<a>[1] says so</a>", {"a": "[1] says so"}),
        ("<a>007</a>", {"a": "007"}),
        ("<a>x <b>y</b></a>", {"a": "x <b>y</b>"}),
        ('<a>```json\n{"n": 1}\n```</a>', {"a": {"n": 1}}),
        ('{"html": "<b>x</b>"}', {"html": "<b>x</b>"}),
        ('Here it is: {"n": "}"} Enjoy.', {"n": "}"}),
        ('Here it is: {"html": "<b>x</b>"}', {"html": "<b>x</b>"}),
        ('A line<br> and {"n": 1}', {"n": 1}),
        ("[1, 2]", [1, 2]),
    ],
)
def test_a_reply_gives_its_tags_else_its_json_else_nothing(reply, data):
    assert parse_reply(reply).data == data


@pytest.mark.parametrize(
    ("sloppy", "value"),
    [
        ('{"a": [1, 2,],}', {"a": [1, 2]}),
        ("{a: 'it\\'s \"so\"', b: None, c: True}", {"a": 'it\'s "so"', "b": None, "c": True}),
        ('{"url": "http://x/*y*/", // why\n "n": 1e3 /* or */,}', {"url": "http://x/*y*/", "n": 1000.0}),
        ('{"a": "two\nlines ,]"}', {"a": "two\nlines ,]"}),
    ],
)
def test_a_slip_with_one_meaning_is_forgiven(sloppy, value):
    assert find_json(sloppy) == value


@pytest.mark.parametrize(
    "broken",
    [
        '{"total": 1,000}',
        '{"a": 1, "a": 2}',
        '{"a": }',
        '{"a": yes}',
        '{"a": NaN}',
        '{"a": 1e999}',
        '{"a": 007}',
        '{"a": 123456789012345678901234567890}',
        '{"a": "\\ud83d"}',
        "[1, 2, ...]",
        "[1 2]",
        "[1,,2]",
        "[" * 150 + "]" * 150,
        "[" * 5000 + "]" * 5000,
    ],
    ids=lambda broken: broken[:30],
)
def test_json_that_needs_a_guess_is_refused(broken):
    with pytest.raises(InvalidReply):
        find_json(broken)


@seeded
@given(objects, prose, prose, st.sampled_from(["{}", "\n```json\n{}\n```\n", "\n```\n{}\n```\n"]), st.booleans())
def test_json_comes_back_unchanged_from_any_wrapping(value, before, after, wrapping, indent):
    assert find_json(before + wrapping.format(json.dumps(value, indent=2 if indent else None)) + after) == value


@seeded
@given(objects)
def test_forgiving_a_slip_changes_no_value(value):
    assert find_json(json.dumps(value, ensure_ascii=False)[:-1] + ",}") == value


@seeded
@given(objects, st.data())
def test_no_part_of_a_cut_off_value_passes_for_json(value, data):
    whole = json.dumps(value)
    with pytest.raises(InvalidReply):
        find_json(whole[: data.draw(st.integers(0, len(whole) - 1))])


@seeded
@given(st.dictionaries(st.sampled_from(["a", "b", "ab", "größe", "x-y"]), st.text("ab1 <&\n\"'", max_size=20)), prose)
def test_tag_bodies_come_back_unchanged(bodies, between):
    reply = between.join(f"<{name}>{body}</{name}>" for name, body in bodies.items())
    assert (parse_reply(reply).data or {}) == {name: body.strip() for name, body in bodies.items()}


@seeded
@given(st.lists(st.sampled_from(["<a>", "</a>", "<b>", "</b>", "<c/>", "<", *"{}[]\"'\\,:1", "```\n", "//", "x"])))
def test_no_reply_makes_the_parser_raise(pieces):
    reply = "".join(pieces)
    parsed = parse_reply(reply)
    assert all(problem["text"] in reply for problem in parsed.problems)
    with contextlib.suppress(InvalidReply):
        json.dumps(find_json(reply), allow_nan=False)


@pytest.mark.parametrize("unit", ["<a>", "<a ", "{", '["', "[/*", "[' ", "```\n", "{} ", " ", "<a>[</a>"])
def test_a_huge_reply_of_one_repeated_piece_is_read_to_its_end(unit):
    # At this size, a scan that starts again at each piece would outlast the suite's time limit.
    assert parse_reply(f"x{unit * 30_000}<end>here</end>").data["end"] == "here"
