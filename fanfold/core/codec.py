"""How values are stored: MessagePack, which keeps bytes, NaN and JavaScript's undefined, compressed when large."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import hashlib
import threading
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Final, Literal

import msgpack
import zstandard

from fanfold.core.errors import RowError


class Undefined(enum.Enum):
    """The type of JavaScript's undefined: no value, which is not null."""

    UNDEFINED = "undefined"

    def __bool__(self) -> Literal[False]:
        return False

    def __repr__(self) -> str:
        return "undefined"


UNDEFINED: Final = Undefined.UNDEFINED

_UNDEFINED_CODE, _LARGE_INTEGER_CODE = 0, 1
_COMPRESS_FROM_BYTES = 200
LARGEST_KEPT_BUFFER = 2**22
"""A packer never shrinks its buffer, so one that has grown past this is replaced."""
# No packed value starts like this: the first byte alone is a whole value, the number 40.
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# MessagePack has no use for this first byte.
REFERENCE, _LOST = b"\xc1in an object", b"\xc1lost"
LOST_OBJECT = "lost-object"


def _plain(value: Any) -> Any:
    if value is UNDEFINED:
        return msgpack.ExtType(_UNDEFINED_CODE, b"")
    if isinstance(value, int):
        return msgpack.ExtType(_LARGE_INTEGER_CODE, hex(value).encode())
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be saved; use JSON types")


def extended(code: int, body: bytes) -> Any:
    if code == _LARGE_INTEGER_CODE:
        return int(body, 16)
    return UNDEFINED if code == _UNDEFINED_CODE else msgpack.ExtType(code, body)


def _packer() -> Callable[[Any], bytes]:
    return msgpack.Packer(default=_plain, unicode_errors="surrogatepass").pack


class _Tools(threading.local):
    """These are costly to make and not safe to share between threads."""

    def __init__(self) -> None:
        self.pack = _packer()
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_tools = _Tools()


def encode(value: Any) -> bytes:
    """Raises TypeError for a value that is not data."""
    packed: bytes = _tools.pack(value)
    if len(packed) > LARGEST_KEPT_BUFFER:
        _tools.pack = _packer()
    return packed if len(packed) < _COMPRESS_FROM_BYTES else _tools.compress(packed)


def decode(stored: bytes, extend: Callable[[int, bytes], Any] = extended) -> Any:
    packed = _tools.decompress(stored) if stored.startswith(_ZSTD_MAGIC) else stored
    try:
        return msgpack.unpackb(packed, ext_hook=extend, strict_map_key=False, unicode_errors="surrogatepass")
    except ValueError:
        if is_lost(stored):
            raise loss_of(stored) from None
        raise


def lost(reason: str) -> bytes:
    """Stands for a value that the object store has lost. Decoding it raises RowError, so it cannot pass for data."""
    return _LOST + reason.encode(errors="replace")


def is_lost(stored: bytes) -> bool:
    return stored.startswith(_LOST)


def loss_of(stored: bytes) -> RowError:
    return RowError(stored.removeprefix(_LOST).decode(), kind=LOST_OBJECT)


def unpacked(stored: bytes) -> bytes:
    """Not compressed. It decodes to the same value."""
    return _tools.decompress(stored) if stored.startswith(_ZSTD_MAGIC) else stored


def unpacked_size(stored: bytes) -> int:
    return zstandard.frame_content_size(stored) if stored.startswith(_ZSTD_MAGIC) else len(stored)


def digest(value: Any) -> str:
    """A 128-bit name for a value. The order of keys counts, as it does in a prompt."""
    return hashlib.sha256(_tools.pack(value)).hexdigest()[:32]
