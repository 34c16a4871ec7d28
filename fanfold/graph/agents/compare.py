"""compareAgent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.values import as_object, is_missing, is_truthy, or_default, strictly_equal, to_number, to_text
from fanfold.graph.registry import bad_input, built_in
from fanfold.graph.task import Task

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": strictly_equal,
    "!=": lambda left, right: not strictly_equal(left, right),
    ">": lambda left, right: to_number(left) > to_number(right),
    ">=": lambda left, right: to_number(left) >= to_number(right),
    "<": lambda left, right: to_number(left) < to_number(right),
    "<=": lambda left, right: to_number(left) <= to_number(right),
    "&&": lambda left, right: is_truthy(left) and is_truthy(right),
    "||": lambda left, right: is_truthy(left) or is_truthy(right),
    "XOR": lambda left, right: is_truthy(left) != is_truthy(right),
}


@built_in("compareAgent")
def compare(task: Task) -> Any:
    verdict = _evaluate(_comparison(task))
    return {"result": or_default(as_object(task.param("value")).get(to_text(verdict)), verdict)}


def _comparison(task: Task) -> list[Any]:
    array = [] if is_missing(task.input("array")) else task.array()
    if len(array) == 3:
        return array
    if not array:
        array = [value for value in (task.input("leftValue"), task.input("rightValue")) if not is_missing(value)]
    if len(array) != 2 or not is_truthy(task.param("operator")):
        raise bad_input(
            "the agent needs the input array: [a, operator, b], or the param 'operator' with either array: [a, b] "
            "or a 'leftValue' and a 'rightValue' that are not null."
        )
    return [array[0], task.param("operator"), array[1]]


def _evaluate(comparison: list[Any]) -> bool:
    parts = [_evaluate(part) if isinstance(part, list) else part for part in comparison]
    left, operator, right = (parts + [UNDEFINED] * 3)[:3]
    if not isinstance(operator, str) or operator not in _OPERATORS:
        raise bad_input(f"'{to_text(operator)[:40]}' is not an operator. Use one of {' '.join(_OPERATORS)}.")
    return _OPERATORS[operator](left, right)
