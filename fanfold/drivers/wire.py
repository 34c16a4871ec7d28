"""JSON to and from providers."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import orjson

from fanfold.core.errors import DriverError

# What reading a response raises when the provider did not keep to its protocol.
MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
_MOST_TOKENS = 2**40


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


def dumps(value: Any) -> bytes:
    """Half of a surrogate pair, which providers refuse, becomes U+FFFD."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        pass
    try:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise unsendable(f"The request cannot be written as JSON: {error}.") from None
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def loads(body: bytes | str) -> Any:
    """Raises ValueError. A model cut off inside a character leaves text that strict JSON refuses, yet was paid for."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        text = body if isinstance(body, str) else body.decode("utf-8-sig", "replace")
    try:
        return orjson.loads(dumps(json.loads(text, parse_constant=lambda _: None)))
    except (RecursionError, DriverError):
        raise ValueError("JSON nested too deeply") from None


def unsendable(message: str) -> DriverError:
    return DriverError(message, fault="permanent", kind="unsupported")


def table(holder: Any, key: str) -> dict[str, Any]:
    """An object that the provider may leave out."""
    value = holder.get(key) if type(holder) is dict else None
    return value if type(value) is dict else {}


def tokens(holder: Mapping[str, Any], key: str) -> int | None:
    """A token count, if there is a believable one."""
    value = holder.get(key)
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < _MOST_TOKENS else None


def string(value: Any) -> str:
    """Text that may be null."""
    if value is None:
        return ""
    if type(value) is not str:
        raise TypeError("expected text")
    return value
