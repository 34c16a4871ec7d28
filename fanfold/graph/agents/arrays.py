"""Agents that take arrays apart, put them together and do sums on them."""

from __future__ import annotations

import math
from typing import Any

from fanfold.core import values
from fanfold.core.codec import UNDEFINED
from fanfold.core.values import is_missing, is_truthy, to_number, to_text
from fanfold.graph.limits import MAX_ITEMS
from fanfold.graph.registry import bad_input, built_in, kind_of
from fanfold.graph.resolvers import bounded
from fanfold.graph.task import Task


def element(array: Any, index: Any) -> Any:
    """JavaScript's `array?.[index]`."""
    position = to_number(index) if isinstance(index, str | int | float) else -1
    is_there = isinstance(array, list) and 0 <= position < len(array) and position == int(position)
    return array[int(position)] if is_there else UNDEFINED


def _within_limit(array: list[Any]) -> list[Any]:
    if len(array) > MAX_ITEMS:
        raise bad_input(f"the array would have more than {MAX_ITEMS:,} elements, which is the limit.")
    return array


@built_in("pushAgent")
def push(task: Task) -> Any:
    array, item, items = task.array(), task.input("item"), task.input("items")
    if item is UNDEFINED and items is UNDEFINED:
        raise bad_input("the agent needs the input 'item' or 'items', but both are undefined.")
    added = ([] if item is UNDEFINED else [item]) + ([] if items is UNDEFINED else task.array("items"))
    key = task.param("arrayKey")
    others = {name: value for name, value in task.inputs.items() if name not in ("array", "item", "items")}
    return {**others, to_text(key) if is_truthy(key) else "array": _within_limit(array + added)}


@built_in("popAgent")
def pop(task: Task) -> Any:
    array = task.array()
    return {"array": array[:-1], "item": array[-1] if array else UNDEFINED}


@built_in("shiftAgent")
def shift(task: Task) -> Any:
    array = task.array()
    return {"array": array[1:], "item": array[0] if array else UNDEFINED}


@built_in("arrayFlatAgent")
def flat(task: Task) -> Any:
    return {"array": _within_limit(values.flatten(task.array(), task.number("depth", 1)))}


@built_in("arrayJoinAgent")
def join(task: Task) -> Any:
    separator = to_text(values.or_default(task.param("separator"), ""))
    return {"text": bounded(values.join(values.flatten(task.array(), task.number("flat", 0)), separator))}


@built_in("arrayToObjectAgent")
def to_object(task: Task) -> Any:
    items, key = task.array("items"), task.param("key")
    if is_missing(key):
        raise bad_input("the agent needs the param 'key'.")
    if any(is_missing(item) for item in items):
        raise bad_input("the input 'items' holds null or undefined.")
    return {to_text(values.as_object(item).get(to_text(key), UNDEFINED)): item for item in items}


@built_in("arrayFindFirstExistsAgent")
def first_existing(task: Task) -> Any:
    return next((item for item in task.array() if not is_missing(item)), UNDEFINED)


@built_in("dataSumTemplateAgent")
def add_up(task: Task) -> Any:
    total = values.add_up(task.array())
    return total if is_truthy(task.param("flatResponse")) else {"result": total}


@built_in("totalAgent")
def total_by_key(task: Task) -> Any:
    totals: dict[str, Any] = {}
    for item in values.flatten(task.array()):
        if is_missing(item):
            raise bad_input("the input 'array' holds null or undefined.")
        for key, value in values.as_object(item).items():
            totals[key] = values.add_up([totals[key], value]) if is_truthy(totals.get(key)) else value
    return totals if is_truthy(task.param("flatResponse")) else {"data": totals}


@built_in("dotProductAgent")
def dot_product(task: Task) -> Any:
    matrix, vector = task.array("matrix"), [to_number(value) for value in task.array("vector")]
    for row in matrix or [UNDEFINED]:
        if not isinstance(row, list):
            raise bad_input(f"each row of 'matrix' must be an array, but one is {kind_of(row)}.")
    if len(matrix[0]) != len(vector):
        raise bad_input(f"the matrix's rows have {len(matrix[0])} elements, but the vector has {len(vector)}.")
    return [
        values.add_up(to_number(value) * weight for value, weight in zip(row, vector, strict=False))
        if len(row) <= len(vector)
        else math.nan
        for row in matrix
    ]


@built_in("sortByValuesAgent")
def sort_by_values(task: Task) -> Any:
    array, weights = task.array(), task.array("values")
    sign = 1 if is_truthy(task.param("assendant")) else -1

    def rank(index: int) -> tuple[bool, float]:
        weight = to_number(element(weights, index))
        return (True, 0) if math.isnan(weight) else (False, sign * weight)

    return [array[index] for index in sorted(range(len(array)), key=rank)]
