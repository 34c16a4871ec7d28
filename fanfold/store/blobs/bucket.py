"""The object store itself, through fsspec. Its own words never reach a message, since they may repeat a key."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import importlib.util
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fanfold.core.errors import InputError
from fanfold.store.commits import ObjectsAway

_AT_ONCE = 8
_SECONDS, _SLOWEST_BYTES_A_SECOND, _LISTING_SECONDS = 30.0, 2**18, 1800.0
# A healthy S3 fails a request now and then, and a large submission makes thousands.
_S3 = {"connect_timeout": 5, "read_timeout": 20, "retries": {"mode": "standard", "total_max_attempts": 3}}
# S3 refuses a missing object to whoever may not list the bucket, and a range beyond a shortened one as invalid.
_ABOUT_ONE_OBJECT = {errno.ENOENT, errno.EACCES, errno.EINVAL, errno.EISDIR, errno.ENOTDIR}
_FOR_A_GROUP = stat.S_ISGID | stat.S_IRWXG


class Refused(ObjectsAway):
    """The object store answers, but not with this object."""

    @property
    def cause(self) -> str:
        return str(self).rpartition(": ")[2].rstrip(".")


class Missing(Refused):
    pass


class Bucket:
    def __init__(self, url: str) -> None:
        scheme, _, path = url.partition("://") if "://" in url else ("file", "", url)
        if scheme != "file" and re.search(r"[@?#]|::", url):
            raise InputError(
                "FANFOLD_BLOB_URL takes no credentials or options. It should look like s3://BUCKET/FOLDER, with the "
                "keys where the object store's own tools find them, such as AWS_ACCESS_KEY_ID."
            )
        is_named = re.fullmatch(r"[a-z][a-z0-9+]*", scheme) and scheme not in ("http", "https", "memory")
        if not is_named or not path.strip("/") or re.search(r"[*\[]", path) or (scheme == "file" and path[0] != "/"):
            raise InputError("FANFOLD_BLOB_URL should look like s3://BUCKET/FOLDER, or file:///SHARED/FOLDER.")
        if not importlib.util.find_spec("s3fs" if scheme == "s3" else "fsspec"):
            raise InputError(
                "FANFOLD_BLOB_URL needs the extra 's3', which is not installed. "
                'In a clone of fanfold, run: pip install ".[s3]"'
            )
        self.place = f"{scheme}://{path.rstrip('/')}"
        self.is_local = scheme == "file"
        self._scheme, self._root = scheme, path.rstrip("/")
        self._system: Any = None
        self._opening = asyncio.Lock()
        self._permits = asyncio.Semaphore(_AT_ONCE)

    def _open(self) -> Any:
        import fsspec

        options = {"config_kwargs": _S3} if self._scheme == "s3" else {}
        try:
            system, self._root = fsspec.core.url_to_fs(
                self.place, use_listings_cache=False, skip_instance_cache=True, **options
            )
        except (ImportError, ValueError):
            raise InputError(f"FANFOLD_BLOB_URL: no installed fsspec package serves {self._scheme}://.") from None
        if self._scheme == "s3":
            system.retries = 2
        return system

    async def _call(self, method: str, name: str | Sequence[str], seconds: float, *body: bytes, **options: Any) -> Any:
        async with self._opening:
            # On a thread, since the import alone would stall a lease.
            system = self._system = self._system or await asyncio.to_thread(self._open)
        path = f"{self._root}/{name}" if isinstance(name, str) else [f"{self._root}/{each}" for each in name]
        try:
            async with self._permits, asyncio.timeout(seconds):
                if system.async_impl:
                    # Unlike a thread, this can be abandoned when the object store hangs.
                    calling = getattr(system, f"_{method}")(path, *body, **options)
                    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(calling, system.loop))
                function: Any = (self.is_local and _LOCAL.get(method)) or getattr(system, method)
                return await asyncio.to_thread(function, path, *body, **options)
        except Exception as error:  # noqa: BLE001 - each file system has errors of its own
            raise self._translated(error) from None

    def _translated(self, error: Exception) -> ObjectsAway:
        number = error.errno if isinstance(error, OSError) else None
        kind = Refused if isinstance(error, PermissionError) or number in _ABOUT_ONE_OBJECT else ObjectsAway
        kind = Missing if isinstance(error, FileNotFoundError) else kind
        response = getattr(error.__cause__, "response", None)
        code = str(response.get("Error", {}).get("Code")) if isinstance(response, dict) else ""
        cause = code if code.isalpha() else os.strerror(number) if number else type(error).__name__
        return kind(f"Cannot use the object store at {self.place}: {cause}.")

    async def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        span = {} if length is None else {"start": offset, "end": offset + length}
        return bytes(await self._call("cat_file", name, _SECONDS + (length or 0) / _SLOWEST_BYTES_A_SECOND, **span))

    async def write(self, name: str, body: bytes) -> None:
        await self._call("pipe_file", name, _SECONDS + len(body) / _SLOWEST_BYTES_A_SECOND, body)

    async def make_folder(self, name: str) -> None:
        """A local one, in a folder that must exist: one that is not mounted must not be made anew."""
        if self.is_local:
            await self._call("mkdir", name, _SECONDS)

    async def names(self, folder: str, *, deep: bool = True) -> list[str]:
        try:
            found = await self._call("find" if deep else "ls", folder, _LISTING_SECONDS, detail=False)
        except Missing:
            return []
        return [each.rstrip("/").removeprefix(f"{self._root}/") for each in found]

    async def remove(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), 1000):
            # Another process may be removing the same, and a sweep takes what both leave.
            with contextlib.suppress(Missing):
                await self._call("rm", names[start : start + 1000], _SECONDS * 4)

    async def remove_folder(self, folder: str) -> None:
        with contextlib.suppress(Missing):
            await self._call("rm", folder, _LISTING_SECONDS, recursive=True)
            # s3fs says nothing of the objects that a bulk deletion was refused.
            if await self.names(folder):
                raise Refused(f"The object store at {self.place} has not removed all of {folder}.")


def _is_for_a_group(folder: Path) -> bool:
    """Clients and workers are often different users."""
    return folder.stat().st_mode & _FOR_A_GROUP == _FOR_A_GROUP


def _share(path: Path, bits: int) -> None:
    """Only what the umask has withheld, since a service may be forbidden to set a mode with the group's bit."""
    if _is_for_a_group(path.parent) and (mode := path.stat().st_mode) & bits != bits:
        path.chmod(mode | bits)


def _make_folder(path: str | Path) -> None:
    folder = Path(path)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o770 if _is_for_a_group(folder.parent) else 0o700)
        _share(folder, _FOR_A_GROUP)


def _write_for_good(path: str, value: bytes) -> None:
    """The reference that follows must not outlive the file in a power cut. Only the last two folders are made."""
    file = Path(path)
    for folder in file.parents[1::-1]:
        _make_folder(folder)
    with file.open("wb") as stream:
        _share(file, stat.S_IRGRP | stat.S_IWGRP)
        stream.write(value)
        stream.flush()
        os.fsync(stream.fileno())


_LOCAL = {"mkdir": _make_folder, "pipe_file": _write_for_good}
