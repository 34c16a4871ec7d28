"""Values that cross the store and come back as they were: a map's rows and shared arguments.

A class is found by its name among the modules that are already imported, and only if it is a kind of plain record.
"""

from __future__ import annotations

import collections
import dataclasses
import datetime
import enum
import functools
import pathlib
import sys
import uuid
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgpack

from fanfold.core import codec
from fanfold.core.errors import MissingPlugin, RowError

_CODE = 2
_PLAIN = (str, bytes, int, float, bool, type(None), codec.Undefined)


def _sorted(values: Any) -> list[Any]:
    """A replay must find the same bytes, whatever order a set has in its process."""
    return sorted(values, key=encode)


_FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (list, tuple),
    set: (_sorted, set),
    frozenset: (_sorted, frozenset),
    bytearray: (bytes, bytearray),
    range: (lambda value: [value.start, value.stop, value.step], lambda parts: range(*parts)),
    collections.OrderedDict: (dict, collections.OrderedDict),
    collections.Counter: (dict, collections.Counter),
    collections.defaultdict: (dict, dict),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: (datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.datetime: (
        lambda value: [value.isoformat(), getattr(value.tzinfo, "key", None)],
        lambda parts: _in_zone(datetime.datetime.fromisoformat(parts[0]), parts[1]),
    ),
    datetime.timedelta: (
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    **{kind: (str, kind) for kind in (Decimal, Fraction, complex, uuid.UUID, pathlib.PosixPath, pathlib.PurePosixPath)},
}


def _in_zone(moment: datetime.datetime, zone: str | None) -> datetime.datetime:
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


def _class_named(module: str, name: str) -> Any:
    return functools.reduce(lambda found, part: getattr(found, part, None), name.split("."), sys.modules.get(module))


def _form(kind: Any) -> tuple[Callable[[Any], Any], Callable[[Any], Any]] | None:
    """How a value of this class is taken apart, and put together."""
    if not isinstance(kind, type) or kind in _FORMS:
        return _FORMS.get(kind)
    if issubclass(kind, enum.Enum):
        return (lambda member: member.value), kind
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return list, lambda parts: kind(*parts)
    if hasattr(kind, "model_construct"):
        return (
            lambda model: [sorted(model.model_fields_set), dict(model)],
            lambda parts: kind.model_construct(set(parts[0]), **parts[1]),
        )
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return (lambda value: {name: getattr(value, name) for name in names}), functools.partial(_filled, kind)
    return None


def _filled(kind: type, fields: dict[str, Any]) -> Any:
    value: Any = object.__new__(kind)
    for name, field in fields.items():
        object.__setattr__(value, name, field)
    return value


def marked(value: Any, where: str = "The value") -> Any:
    """Data for the codec, from which `revived` gives the value back. Raises RowError, naming what cannot be stored."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        return [each if type(each) in _PLAIN else marked(each, f"{where}[{at}]") for at, each in enumerate(value)]
    if kind is dict:
        return {
            marked(key, f"A key of {where}"): each if type(each) in _PLAIN else marked(each, f"{where}[{key!r}]")
            for key, each in value.items()
        }
    name = (kind.__module__, kind.__qualname__)
    if (form := _form(kind)) and _class_named(*name) is kind:
        return msgpack.ExtType(_CODE, codec.encode([*name, marked(form[0](value), where)]))
    if not form and isinstance(value, str | float | bytes):
        # Such as numpy's numbers, which act as the plain value does.
        return value
    advice = "Define its class at the top of a module" if form else "Pass plain data, and make it in the workflow"
    raise RowError(f"{where} is a {kind.__name__}, which cannot be stored for other workers. {advice}.", kind="input")


def revived(value: Any) -> Any:
    kind = type(value)
    if kind is list:
        return [revived(each) for each in value]
    if kind is dict:
        return {revived(key): revived(each) for key, each in value.items()}
    return _extended(*value) if kind is msgpack.ExtType else value


def _extended(code: int, body: bytes) -> Any:
    if code != _CODE:
        return codec.extended(code, body)
    module, name, parts = decode(body)
    if (form := _form(_class_named(module, name))) is None:
        raise MissingPlugin(f"A map's row holds a {module}.{name}, which this process has not imported.")
    return form[1](parts)


def encode(value: Any, where: str = "The value") -> bytes:
    return codec.encode(marked(value, where))


def decode(stored: bytes) -> Any:
    return codec.decode(stored, _extended)
