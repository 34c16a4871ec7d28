"""Object stores, through fsspec."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from fanfold.core.errors import InputError
from fanfold.documents import formats
from fanfold.documents.limits import MEGABYTE

_URL = re.compile(r"([a-z][a-z0-9+_]+)://")
_BLOCK_BYTES = 8 * MEGABYTE


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


@contextlib.contextmanager
def file_system(url: str) -> Iterator[tuple[Any, str]]:
    """The file system of a URL and the path within it. Its failures become input errors."""
    scheme = url.partition("://")[0]
    if scheme in ("http", "https"):
        raise InputError(f"{url}: fanfold does not read or write web addresses. Use a file or an s3:// URL.")
    if problem := formats.missing_extra("s3" if scheme == "s3" else "url"):
        raise InputError(f"{url}: {problem}")
    import fsspec

    failures: tuple[type[Exception], ...] = (OSError,)
    if scheme == "s3":
        from botocore.exceptions import BotoCoreError, ClientError

        failures += (BotoCoreError, ClientError)
    try:
        # A long-lived process must see objects that were added since its last job.
        system, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"{url}: {error}") from error
    try:
        yield system, path
    except FileNotFoundError as error:
        raise InputError(f"{url}: no such bucket, folder or file.") from error
    except failures as error:
        raise InputError(f"{url}: the object store failed: {error}. Check its address and credentials.") from error


def expand(url: str, is_pattern: bool) -> list[tuple[str, str]] | None:
    """Each file under a prefix or matching a pattern, as its URL and the part that the user did not type."""
    with file_system(url) as (system, path):
        if system.isfile(path):
            return None
        if is_pattern:
            found = [name for name, facts in system.glob(path, detail=True).items() if facts["type"] == "file"]
        else:
            found = system.find(path)
        if not found:
            # Listing hides some failures, such as refused credentials, which this call raises.
            system.info(path)
    typed = re.split(r"[*?\[]", path)[0].rpartition("/")[0] if is_pattern else path
    scheme = url.partition("://")[0]
    ordered = sorted((name for name in found if not name.endswith("/")), key=lambda name: name.split("/"))
    return [(f"{scheme}://{name}", name.removeprefix(typed)) for name in ordered]


@contextlib.contextmanager
def open_file(url: str) -> Iterator[IO[bytes]]:
    with file_system(url) as (system, path), system.open(path, "rb", block_size=_BLOCK_BYTES) as stream:
        yield stream


def upload(local: Path, url: str) -> None:
    with file_system(url) as (system, path):
        system.put_file(str(local), path)


def upload_files(folder: Path, names: Iterable[str], url: str) -> None:
    with file_system(url) as (system, path):
        remaining = iter(names)
        while some := list(itertools.islice(remaining, 200)):
            system.pipe({f"{path.rstrip('/')}/{name}": (folder / name).read_bytes() for name in some})


def check_writable(url: str) -> None:
    """Only a write shows that the credentials allow one. This makes an empty, hidden object and removes it."""
    with file_system(url) as (system, path):
        folder = path if url.endswith("/") or "/" not in path else path.rpartition("/")[0]
        probe = f"{folder.rstrip('/')}/.fanfold-{os.urandom(4).hex()}"
        system.pipe_file(probe, b"")
        # A policy may well allow writing and not deleting.
        with contextlib.suppress(PermissionError):
            system.rm_file(probe)
