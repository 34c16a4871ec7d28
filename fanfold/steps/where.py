"""`where`: keeps the records that pass every test, with no query."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from fanfold.core.errors import InputError, RowError, suggest
from fanfold.engine.run.context import Run
from fanfold.steps.base import Step, value_of
from fanfold.steps.records import Record
from fanfold.steps.shape import Schema, Shape, choices_of

_OPERATORS = ("not", "above", "below")
_TRUTHS = {**dict.fromkeys(("true", "yes", "y", "1"), True), **dict.fromkeys(("false", "no", "n", "0"), False)}
# 1,200 and 1.200 are each read one way in some countries and the other way in others. A point is taken for the decimal
# point, as in JSON, and commas for thousands only where they can be nothing else.
_NUMBER = re.compile(
    r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,4})?|[+-]?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})", re.IGNORECASE
)
_COMPARISON = re.compile(r"\s*([<>]=?|!=|==)\s*\S.*")
_HOW_TO_COMPARE = "To compare, write {above: N}, {below: N} or {not: VALUE}."
# A value of each type that a step's answer may have, to try a test on.
_EXAMPLES = {"integer": 0, "number": 0, "array": [0], "object": {"": 0}, "date": "2025-01-31"}


class _Incomparable(Exception):
    pass


def _is_empty(value: Any) -> bool:
    return value is None or value != value or (not value.strip() if isinstance(value, str) else value in ([], {}))


def _number(value: Any) -> Decimal:
    if type(value) in (int, float) and math.isfinite(value):
        return Decimal(str(value))
    if isinstance(value, str) and _NUMBER.fullmatch(text := value.strip().replace("\N{MINUS SIGN}", "-")):
        return Decimal(text.replace(",", ""))
    raise _Incomparable("a number")


def _truth(value: Any) -> bool:
    if (truth := _TRUTHS.get(str(value).strip().casefold())) is None:
        raise _Incomparable("true or false")
    return truth


def _day(value: Any) -> datetime.date:
    try:
        return datetime.datetime.fromisoformat(str(value).strip()).date()
    except ValueError:
        raise _Incomparable("a date such as 2025-01-31") from None


def _equals(value: Any, wanted: Any) -> bool:
    if _is_empty(value) or _is_empty(wanted):
        return _is_empty(value) and _is_empty(wanted)
    if isinstance(value, list | dict):
        raise _Incomparable("a single value. Explode it first")
    if isinstance(wanted, bool) or isinstance(value, bool):
        return _truth(value) == _truth(wanted)
    if not isinstance(wanted, str) or (not isinstance(value, str) and _NUMBER.fullmatch(wanted.strip())):
        return _number(value) == _number(wanted)
    return " ".join(str(value).casefold().split()) == " ".join(wanted.casefold().split())


def _passes(value: Any, test: Any) -> bool:
    if isinstance(test, list):
        return _is_among(value, test)
    if not isinstance(test, dict):
        return _equals(value, test)
    for operator, operand in test.items():
        if operator == "not":
            passes = not _passes(value, operand)
        else:
            read: Any = _day if isinstance(operand, str) else _number
            passes = not _is_empty(value) and (
                read(value) > read(operand) if operator == "above" else read(value) < read(operand)
            )
        if not passes:
            return False
    return True


def _is_among(value: Any, choices: list[Any]) -> bool:
    """Among [1, 2, none], the text `none` is found, though it is no number."""
    problems = []
    for choice in choices:
        try:
            if _equals(value, choice):
                return True
        except _Incomparable as problem:
            problems.append(problem)
    if problems and len(problems) == sum(not _is_empty(choice) for choice in choices):
        raise problems[0]
    return False


def _check(test: Any, shape: Shape, schema: Schema) -> None:
    choices = [True, False] if schema.get("type") == "boolean" else choices_of(schema)
    if isinstance(test, dict) and test:
        for operator, operand in test.items():
            if operator not in _OPERATORS:
                advice = suggest(str(operator), _OPERATORS) or " Use a value, a list of values, not, above or below."
                raise InputError(f"'{operator}' is not a test.{advice}")
            if operator == "not":
                _check(operand, shape, schema)
                continue
            try:
                _day(operand) if isinstance(operand, str) else _number(operand)
            except _Incomparable:
                raise InputError(f"`{operator}` takes a number, or a date such as 2025-01-31.") from None
            _check_comparable({operator: operand}, choices or _examples(schema))
        return
    values = test if isinstance(test, list) else [test]
    if not values or any(isinstance(value, list | dict) for value in values):
        raise InputError("give a value, a list of values, or one of not, above and below.")
    for value in values:
        if choices:
            if not any(_could_equal(choice, value) for choice in choices):
                names = [str(choice) for choice in choices]
                advice = f"{suggest(str(value), names)} Its choices are {', '.join(names)}."
                raise InputError(f"it is never {value!r}.{advice}")
        elif (
            isinstance(value, str)
            and value.strip()
            and _examples(schema) == [0]
            and not _NUMBER.fullmatch(value.strip())
        ):
            raise InputError(f"it is a number, and so never {value!r}. {_HOW_TO_COMPARE}")
        elif isinstance(value, str) and _COMPARISON.fullmatch(value):
            shape.warn(f"looks for the very text {value!r}. {_HOW_TO_COMPARE}")
        else:
            _check_comparable(value, _examples(schema))


def _examples(schema: Schema) -> list[Any]:
    """There are none for a field that may hold any text."""
    parts = schema.get("anyOf", [schema])
    kinds = [part.get("format") or part.get("type") for part in parts]
    kinds = [kind for each in kinds for kind in (each if isinstance(each, list) else [each]) if kind != "null"]
    return [_EXAMPLES[kinds[0]]] if len(kinds) == 1 and kinds[0] in _EXAMPLES else []


def _check_comparable(test: Any, examples: list[Any]) -> None:
    """Refuse a test that would fail every record, once its field was paid for."""
    problem = None
    for example in (each for each in examples if not _is_empty(each)):
        try:
            _passes(example, test)
            return
        except _Incomparable as wanted:
            problem = wanted
    if problem:
        raise InputError(f"no answer could be tested so, since the field is not {problem}.")


def _could_equal(choice: Any, wanted: Any) -> bool:
    try:
        return _equals(choice, wanted)
    except _Incomparable:
        return False


class Where(Step):
    def reshape(self, shape: Shape) -> None:
        tests: Mapping[str, Any] = self.spec["where"]
        shape.is_one_a_row = False
        for name, test in tests.items():
            schema = shape.need(name)
            try:
                _check(test, shape, schema)
            except InputError as error:
                raise InputError(f"where.{name}: {error}") from None

    async def apply(self, run: Run, record: Record) -> Sequence[Record]:
        unclear = None
        for name, test in self.spec["where"].items():
            if run.job.host.rehearsing and (name in record.added or not record.origin.fields):
                # A stand-in answer must not hide the steps that follow.
                continue
            value = value_of(record, name)
            try:
                if not _passes(value, test):
                    return []
            except _Incomparable as wanted:
                unclear = unclear or f"`where` cannot test {name}: {value!r:.100} is not {wanted}."
        if unclear:
            raise RowError(unclear, kind="where")
        return [record]


STEP = Where
