import codecs
import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core.datafile import load_data, parse_data
from fanfold.core.errors import InputError

DATA = {"prompt": "Résumé:\nshort\n", "query": {"stop": ["no"]}}
YAML = "prompt: |\n  Résumé:\n  short\nquery:\n  stop: [no]\n"
JSON = json.dumps(DATA, indent="\t", ensure_ascii=False)


@pytest.mark.parametrize(
    ("name", "text"), [("a.yaml", YAML), ("a.json", JSON), ("a.yml", JSON), ("a", f"---\n{YAML}---\n")]
)
@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_gives_the_same_data_however_it_was_saved(tmp_path, name, text, mark, line_end):
    (tmp_path / name).write_bytes(mark + text.replace("\n", line_end).encode())
    assert load_data(tmp_path / name) == DATA


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "[yes, no, on, off, 2024-01-31, 12:30, 1_000, 0b1, =]",
            ["yes", "no", "on", "off", "2024-01-31", "12:30", "1_000", "0b1", "="],
        ),
        ("[1e3, 010, 0o10, 0x10, -.5, +1, ~, Null, TRUE]", [1000.0, 10, 8, 16, -0.5, 1, None, None, True]),
        ("['1', \"true\", !!str 2, !!int '3']", ["1", "true", "2", 3]),
        ("true: a\n1: b\n1.50: c", {"true": "a", "1": "b", "1.5": "c"}),
        ('{text: :a.$0, list: [:b, "c", :d], "json":1}', {"text": ":a.$0", "list": [":b", "c", ":d"], "json": 1}),
        ("a:\tone\ttwo\t# note\n\t\nb: 1\t\n", {"a": "one\ttwo", "b": 1}),
        ('a: "\\ud83d\\ude00"', {"a": "😀"}),
        ("a: &x {p: 1, q: 1}\nb: {q: 2, <<: *x}", {"a": {"p": 1, "q": 1}, "b": {"p": 1, "q": 2}}),
        ("# nothing\n", None),
    ],
)
def test_yaml_is_read_as_version_1_2(text, expected):
    assert repr(parse_data(text, "job.yaml")) == repr(expected)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "a: 1\nb: 2\na: 3", "line 3: the key 'a' is given twice"),
        ("a.yaml", "1: a\n'1': b", "line 2: the key '1' is given twice"),
        ("a.json", '{"a": {"a": 1},\n"\\u0061": 2}', "line 2: the key 'a' is given twice"),
        ("a.json", '{"a": 1,\n}', "line 2: not valid JSON"),
        ("a.json", '{"a":\nNaN}', "line 2: not valid JSON"),
        ("a.json", '["\\ud83d"]', "line 1: .* half of a character"),
        ("a.json", "", "line 1: not valid JSON"),
        ("a.yaml", "a:\n\tb: 1", "line 2: .* a tab"),
        ("a.yaml", "a: 1\nprompt: Note: be brief", "line 2: .* put quotes"),
        ("a.yaml", 'a: "open\nb: 1\n', "starts on line 1"),
        ("a.yaml", "prompt: {{text}}", "line 1: a key must be text"),
        ("a.yaml", "prompt: *bold*", "line 1: .* names no anchor"),
        ("a.yaml", "a: &x [*x]", "line 1: .* names no anchor"),
        ("a.yaml", "a: !!python/object/apply:os.getcwd []", "line 1: the tag"),
        ("a.yaml", "a: 1\n---\nb: 2", "second YAML document"),
        ("a.yaml", "a: 1\nb: \x07", "line 2: the control character U.0007"),
        ("a.yaml", "[" * 5_000, "more than 200 levels"),
        ("a.yaml", "- " * 5_000 + "x", "more than 200 levels"),
        ("a.json", "[" * 201 + "]" * 201, "more than 200 levels"),
        ("a.json", "[" * 100_000, "more than 200 levels"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_file_and_line(name, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        parse_data(text, name)
    assert str(refusal.value).startswith(name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_refused_and_not_guessed(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes(YAML.encode(encoding))
    with pytest.raises(InputError, match=r"a\.yaml, line \d: .*UTF-8"):
        load_data(tmp_path / "a.yaml")


def test_aliases_cannot_blow_a_file_up():
    wide = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
    with pytest.raises(InputError, match="aliases expand"):
        parse_data(wide, "a.yaml")
    deep = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 300))
    with pytest.raises(InputError, match="more than 200 levels"):
        parse_data(deep, "a.yaml")


def test_a_file_that_is_too_large_or_unreadable_is_refused(tmp_path):
    for name, megabytes in (("large.json", 128), ("large.yaml", 16)):
        (tmp_path / name).write_bytes(b" " * (megabytes * 2**20 + 1))
        with pytest.raises(InputError, match=f"limit of {megabytes} MB"):
            load_data(tmp_path / name)
    for path in (tmp_path / "absent.yaml", tmp_path):
        with pytest.raises(InputError, match="cannot read"):
            load_data(path)


def test_a_message_never_quotes_a_line_that_may_hold_a_key():
    for name, text in [
        ("a.yaml", "apiKey: sk-secret: x"),
        ("a.yaml", 'apiKey: "sk-secret'),
        ("a.json", '{"k": "sk-secret" 1}'),
    ]:
        with pytest.raises(InputError) as refusal:
            parse_data(text, name)
        assert "secret" not in str(refusal.value)
        assert refusal.value.__suppress_context__


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.text(alphabet="a1:-[]{},&*!|>'\"%#?<\\ \t\n", max_size=20))
def test_any_text_gives_json_data_or_an_input_error(text):
    with contextlib.suppress(InputError):
        data = parse_data(text, "a.yaml")
        assert json.loads(json.dumps(data)) == data


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("prompt: What is the #1 concern?", True),
        ("steps:\n  - filter: Is this about order # 12?", True),
        ("nodes:\n  ask:\n    inputs:\n      system: You are our #1 analyst.", True),
        ("output:\n  fields:\n    top:\n      description: The #1 concern", True),
        ("prompt: 'What is the #1 concern?'", False),
        ("prompt: |\n  What is the #1 concern?", False),
        ("prompt: Summarise this.  # short", False),
        ("model: echo/a #cheap", False),
    ],
)
def test_a_prompt_that_a_comment_cuts_short_gets_a_warning(text, warns, caplog):
    parse_data(text, "a.yaml")
    assert ("starts a comment" in caplog.text) == warns
