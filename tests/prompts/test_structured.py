import datetime
import enum
import json

import pytest
from pydantic import BaseModel

from fanfold.core.errors import InputError, InvalidReply
from fanfold.prompts.parser import TagsOrJson
from fanfold.prompts.structured import expect, with_nullable_fields

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "born": {"type": "string", "format": "date"}},
    "required": ["name"],
}


class Topic(enum.Enum):
    SPAM = "spam"
    HAM = "ham"


class Address(BaseModel):
    city: str


class Person(BaseModel):
    born: datetime.date
    topic: Topic
    homes: list[Address]


def test_an_expectation_is_made_once_for_equal_schemas_and_for_a_type():
    assert expect(PERSON) is expect(json.loads(json.dumps(PERSON)))
    assert expect(Person) is expect(Person)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ('{"name": 5}', 'name: 5 is not of type "string"'),
        ("{}", '"name" is a required property'),
        ('{"name": "A", "born": "May"}', 'born: .* is not a "date"'),
        ("I do not know.", "holds no JSON"),
        ('{"name": "A"}\n{"name": "B"}', "several JSON values"),
        ('{"people": [{"name": "A"}, {"na', "not valid"),
    ],
)
def test_an_invalid_reply_is_refused_with_what_to_put_right(reply, message):
    with pytest.raises(InvalidReply, match=message):
        expect(PERSON).parse(reply)


def test_the_one_value_that_matches_is_taken_from_prose():
    assert expect(PERSON).parse('See [1] and {x}: {"name": "A"}. Again: {"name": "A"}') == {"name": "A"}


def test_the_message_stays_short_however_large_the_value():
    with pytest.raises(InvalidReply, match='not of type "object"') as raised:
        expect(PERSON).parse(json.dumps(["x" * 100_000]))
    assert len(str(raised.value)) < 500


def test_a_python_type_gives_its_own_values():
    person = expect(Person).parse('{"born": "2000-01-02", "topic": "ham", "homes": [{"city": "Rome"}]}')
    assert person == Person(born=datetime.date(2000, 1, 2), topic=Topic.HAM, homes=[Address(city="Rome")])
    assert expect(list[int]).parse("[1, 2]") == [1, 2]
    with pytest.raises(InvalidReply, match=r"homes\.0\.city: Field required"):
        expect(Person).parse('{"born": "2000-01-02", "topic": "ham", "homes": [{}]}')


def test_a_label_may_lack_its_quotes_but_must_be_one_of_the_labels():
    assert expect(Topic).parse(" spam\n") is Topic.SPAM
    with pytest.raises(InvalidReply):
        expect(Topic).parse("not spam")


def test_a_reference_to_another_document_is_never_followed(tmp_path):
    (tmp_path / "other.json").write_text('{"type": "string"}')
    with pytest.raises(InputError, match="never fetched"):
        expect({"$ref": (tmp_path / "other.json").as_uri()})


@pytest.mark.parametrize(
    "returns", [{"type": "text"}, {"required": "name"}, {"enum": {1, 2}}, object(), "Person", [1], Address(city="Rome")]
)
def test_a_bad_schema_is_an_input_error(returns):
    with pytest.raises(InputError):
        expect(returns)


def test_for_a_part_of_the_input_any_field_may_be_null_but_not_wrong():
    partial = expect(with_nullable_fields(expect(Person).schema))
    nulls = {"born": None, "topic": None, "homes": [{"city": None}]}
    assert partial.parse(json.dumps(nulls)) == nulls
    with pytest.raises(InvalidReply):
        partial.parse(json.dumps({**nulls, "topic": "eggs"}))
    with pytest.raises(InvalidReply):
        expect(Person).parse(json.dumps(nulls))


def test_with_an_output_format_tags_count_if_they_match_the_schema():
    either = TagsOrJson(expect(PERSON))
    assert either.parse("<name>A</name>") == either.parse('{"name": "A"}') == {"name": "A"}
    with pytest.raises(InvalidReply, match="required"):
        either.parse("<born>2000-01-02</born>")


@pytest.mark.parametrize(
    "schema",
    [
        {"enum": ["yes", "no"]},
        {"const": "yes"},
        {"type": ["string", "null"]},
        {"anyOf": [{"enum": ["yes"]}, {"type": "null"}]},
        {"oneOf": [{"const": "yes"}, {"const": "no"}]},
    ],
    ids=str,
)
def test_a_label_may_lack_its_quotes_however_its_schema_is_written(schema):
    assert expect(schema).parse("yes") == expect(with_nullable_fields(schema)).parse("yes") == "yes"


COUNT = {"type": "integer"}
COUNTED = {"type": "object", "properties": {"n": COUNT}}


@pytest.mark.parametrize(
    ("schema", "unsettled", "wrong"),
    [
        (COUNT, None, "x"),
        ({"enum": [1, 2]}, None, 3),
        ({"type": "integer", "$ref": "#/$defs/count", "$defs": {"count": COUNT}}, None, "x"),
        ({"type": "array", "items": COUNT, "minItems": 1}, [], ["x"]),
        ({"type": "object", "additionalProperties": COUNT}, {"n": None}, {"n": "x"}),
        ({"type": "object", "patternProperties": {"^n": COUNT}}, {"n": None}, {"n": "x"}),
        ({**COUNTED, "minProperties": 1}, {}, {"n": "x"}),
        ({**COUNTED, "if": {"required": ["n"]}, "then": COUNTED}, {"n": None}, {"n": "x"}),
        ({**COUNTED, "dependentSchemas": {"n": COUNTED}}, {"n": None}, {"n": "x"}),
    ],
    ids=str,
)
def test_no_kind_of_schema_makes_a_part_invent_what_it_does_not_say(schema, unsettled, wrong):
    partial = expect(with_nullable_fields(schema))
    assert partial.check(unsettled) == unsettled
    for expectation, value in ((partial, wrong), (expect(schema), unsettled)):
        with pytest.raises(InvalidReply):
            expectation.check(value)


def test_a_tag_is_read_as_the_type_that_the_schema_gives_it():
    types = {"count": COUNT, "sure": {"type": "boolean"}, "code": {"type": "string"}, "free": {}}
    either = TagsOrJson(expect({"type": "object", "properties": types}))
    reply = "<count>3</count><sure>true</sure><code>7</code><free>8</free>"
    assert either.parse(reply) == {"count": 3, "sure": True, "code": "7", "free": "8"}
    with pytest.raises(InvalidReply, match="integer"):
        either.parse("<count>many</count>")
