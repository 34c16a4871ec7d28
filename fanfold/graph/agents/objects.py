"""Agents that merge, look into and filter objects."""

from __future__ import annotations

from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import suggest
from fanfold.core.values import as_object, is_missing, is_truthy, or_default, ordered_keys, strictly_equal, to_text
from fanfold.graph.agents.arrays import element
from fanfold.graph.registry import bad_input, built_in, kind_of
from fanfold.graph.task import Task


def _merged(first: dict[str, Any], others: list[Any]) -> dict[str, Any]:
    for other in others:
        first.update(as_object(other))
    return first


@built_in("mergeObjectAgent")
def merge(task: Task) -> Any:
    return _merged({}, task.array("items"))


@built_in("mergeNodeIdAgent")
def merge_node_id(task: Task) -> Any:
    return _merged({task.node.name: "hello"}, task.array())


@built_in("lookupDictionaryAgent")
def look_up(task: Task) -> Any:
    if not task.inputs:
        raise bad_input("the agent needs the input 'namedKey'.")
    key = to_text(task.input("namedKey"))
    found = task.param(key)
    if found is UNDEFINED and not is_truthy(task.param("supressError")):
        raise bad_input(f"the params have no entry '{key[:200]}'.{suggest(key[:200], task.params)}")
    return found


@built_in("propertyFilterAgent")
def filter_properties(task: Task) -> Any:
    if not is_truthy(task.input("array")):
        return _filtered(task, task.input("item"), 0, []) if is_truthy(task.input("item")) else False
    array = task.array()
    target = element(array, 0)
    if isinstance(target, list):
        return [_filtered(task, item, index, array) for index, item in enumerate(target)]
    return _filtered(task, target, 0, array)


def _listed(task: Task, name: str) -> list[Any]:
    value = task.param(name)
    if is_truthy(value) and not isinstance(value, list):
        raise bad_input(f"the param '{name}' must be an array, but is {kind_of(value)}.")
    return value or []


def _filtered(task: Task, target: Any, index: int, array: list[Any]) -> dict[str, Any]:
    if is_missing(target):
        raise bad_input(f"there is no object to filter: it is {kind_of(target)}.")
    source, alter = as_object(target), as_object(task.param("alter"))
    included = map(to_text, _listed(task, "include")) if is_truthy(task.param("include")) else source
    excluded = _listed(task, "exclude")
    result = {key: source.get(key, UNDEFINED) for key in included if key not in excluded}
    for key in result.keys() & alter.keys():
        replacement = as_object(alter[key]).get(to_text(result[key]))
        if is_truthy(replacement):
            result[key] = replacement
    for rule in map(as_object, _listed(task, "inject")):
        if rule.get("index", UNDEFINED) is UNDEFINED or strictly_equal(rule["index"], index):
            result[to_text(rule.get("propId", UNDEFINED))] = element(array, rule.get("from"))
    for rule in map(as_object, _listed(task, "inspect")):
        key, value = to_text(rule.get("propId", UNDEFINED)), element(array, or_default(rule.get("from"), 1))
        if is_truthy(rule.get("equal")):
            result[key] = strictly_equal(rule["equal"], value)
        elif is_truthy(rule.get("notEqual")):
            result[key] = not strictly_equal(rule["notEqual"], value)
    swaps = as_object(task.param("swap"))
    for key in ordered_keys(swaps):
        other = to_text(swaps[key])
        result[key], result[other] = result.get(other, UNDEFINED), result.get(key, UNDEFINED)
    return result
