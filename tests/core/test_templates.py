"""Templates, and the sources and value rules under them."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core import values
from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import RowError
from fanfold.core.sources import Source, parse_source
from fanfold.core.templates import Template

seeded = settings(derandomize=True, deadline=None)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


def test_columns_with_spaces_and_other_scripts_can_be_named():
    template = Template("${:row.First Name} / ${:row.größe} / ${:row.名前.trim()}")
    assert template.render({"row": {"First Name": "Ada", "größe": 2.0, "名前": " 花子 "}}) == "Ada / 2 / 花子"
    assert [(source.node, source.steps) for source in template.sources] == [
        ("row", ("First Name",)),
        ("row", ("größe",)),
        ("row", ("名前", "trim()")),
    ]


@seeded
@given(st.text(alphabet="${}:@ab&\\1\n"), st.text())
def test_substituted_text_is_never_expanded_again(first, second):
    assert Template("<${:a}|${:b}>").render({"a": first, "b": second}) == f"<{first}|{second}>"


@pytest.mark.parametrize("text", ["${x}", "${:}", "${@}", "${:open", "$ {:a}", "{:a}", "", "${:" * 200_000])
def test_what_is_no_placeholder_is_left_alone(text):
    assert Template(text).is_plain
    assert Template(text).render({}) == text


def test_the_round_and_the_clock_are_filled_in_and_other_names_are_empty():
    template = Template("${@loop} ${:a} ${@now} ${@now_ms} ${@now_s} [${@alice}]")
    assert template.uses_clock
    assert template.render({"a": "x"}, loop=3, now_ms=5999) == "3 x 5999 5999 5 []"
    assert not Template("${@loop}").uses_clock


def test_a_caller_chooses_how_values_become_text():
    assert Template("${:a}").render({"a": {"b": 1}}) == "[object Object]"
    assert Template("${:a}").render({"a": {"b": 1}}, as_text=json.dumps) == '{"b": 1}'


@pytest.mark.parametrize(
    ("text", "is_source"),
    [(":a", True), ("a", False), (":a\nb", False), (":a\n", False), (":a.split(\n)", True), (":a.join(\n).b\n", False)],
)
def test_a_source_is_one_line_apart_from_a_separator(text, is_source):
    assert (parse_source(text) is not None) == is_source


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        ("split(\n).join(\n)", "a\nb", "a\nb"),
        ("split(.).$last", "a.b", "b"),
        ("default(5)", "kept", "kept"),
        ("default(5)", None, None),
        ("x.default(-5)", {}, -5),
        ("x.default(2024-01-01)", {}, "2024-01-01"),
        ("constructor", {}, UNDEFINED),
        ("__class__", "text", UNDEFINED),
        ("$0", {"$0": "key"}, "key"),
        ("length()", {"length()": 7}, 7),
        ("$" + "9" * 5000, [1], UNDEFINED),
        ("sum()", ["1", "2"], 3),
        ("sum()", [0.1] * 10, 0.9999999999999999),
        ("add(1)", True, UNDEFINED),
        ("equal(1)", True, UNDEFINED),
        ("equal(0x10)", 16, True),
        ("slice(2)", "😀ab", "ab"),
        ("slice(0,1)", "😀ab", "😀"),
        ("trim()", "\ufeff\x1fa\u3000", "\x1fa"),
        (
            "keys()",
            {"b": 1, "10": 1, "2": 1, "01": 1, "4294967295": 1, "²": 1},
            ["2", "10", "b", "01", "4294967295", "²"],
        ),
        ("codeBlock()", "```\n" + "x" * 5, UNDEFINED),
        ("codeBlock()", "```json\n```", ""),
    ],
)
def test_steps_follow_javascript(path, value, expected):
    found = Source(f":v.{path}").resolve({"v": value})
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize("text", ["{", "NaN", "[" * 100_000, "'a'", ""])
def test_text_that_is_not_json_fails_with_our_own_error(text):
    with pytest.raises(RowError, match="not JSON"):
        Source(":v.jsonParse()").resolve({"v": text})


STEPS = (
    "a $0 $last length() flat() sum() mean() max() min() join(,) keys() values() toJSON() trim() slice(-1) split(,) "
    "toNumber() codeBlockOrRaw() equal(1) add(1) toString() not() default(1) isEmpty() toUpperCase() nothing()"
)


@seeded
@given(json_values | st.just(10**400), st.lists(st.sampled_from(STEPS.split()), max_size=4))
def test_no_other_step_ever_raises(value, steps):
    found = Source(".".join([":v", *steps])).resolve({"v": value})
    json.dumps(values.to_json_value(found), allow_nan=False)


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (2.0, "2"),
        (-0.0, "0"),
        (1e20, "100000000000000000000"),
        (1e21, "1e+21"),
        (10**21, "1e+21"),
        (1.2345678901234568e20, "123456789012345680000"),
        (0.000001, "0.000001"),
        (1.5e-7, "1.5e-7"),
        (math.nan, "NaN"),
        (-math.inf, "-Infinity"),
        (9007199254740993, "9007199254740993"),
    ],
)
def test_numbers_print_as_in_javascript_but_long_ids_keep_their_digits(number, text):
    assert values.to_text(number) == text


@seeded
@given(st.floats(allow_nan=False))
def test_a_number_survives_being_text(number):
    assert values.to_number(values.to_text(number)) == number


@pytest.mark.parametrize("text", ["1_000", "nan", "inf", "12px", "１２", "-0x1f", "1e", ".", "1 2"])
def test_what_only_python_takes_for_a_number_is_not_one(text):
    assert math.isnan(values.to_number(text))


@seeded
@given(json_values)
def test_json_text_reads_back_as_the_same_value(value):
    for indent in (True, False):
        assert json.loads(values.to_json_text(value, indent=indent), parse_int=float) == value


def test_undefined_vanishes_from_objects_and_is_null_in_arrays():
    value = {"gone": UNDEFINED, "list": [UNDEFINED, math.inf, 2.0], "null": None}
    assert json.dumps(values.to_json_value(value)) == '{"list": [null, null, 2], "null": null}'
    assert values.to_json_text(value, indent=False) == '{"list":[null,null,2],"null":null}'


@seeded
@given(st.text(alphabet="a😀é"), st.integers(-9, 9))
def test_a_cut_never_loses_or_halves_a_character(text, at):
    units = values.Utf16(text)
    assert units.slice(0, at) + units.slice(at) == text
