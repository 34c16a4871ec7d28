"""A job that arrives as a form, with its input as files."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

from starlette.datastructures import FormData, UploadFile

from fanfold.core.datafile import parse_data
from fanfold.core.errors import InputError
from fanfold.web.bodies import UploadedJob, as_text, checked

MOST_FILES = 10_000
MOST_FIELD_BYTES = 16 * 2**20


def read_form(form: FormData, folder: Path) -> UploadedJob:
    """Saves the files in `folder`. In the result, `files` holds each one's name and digest. It blocks."""
    fields: dict[str, Any] = {}
    files = []
    for name, value in form.multi_items():
        if name == "files":
            if not isinstance(value, UploadFile):
                raise InputError("`files` must be a file's content, and not its name. With curl: -F files=@PATH")
            files.append(_save(value, folder))
        elif name in fields:
            raise InputError(f"The form gives `{name}` twice. Only `files` can be repeated.")
        else:
            fields[name] = value if isinstance(value, str) else _text_of(name, value)
    if "inputs" in fields:
        fields["inputs"] = parse_data(fields["inputs"], "inputs")
    return checked(UploadedJob, {**fields, "files": files}, strict=False)


def _text_of(name: str, upload: UploadFile) -> str:
    if name not in ("job", "inputs"):
        raise InputError(f"The form gives a file as `{name}`. Send tables and documents as `files`.")
    return as_text(upload.file.read(), f"The file for `{name}`")


def _save(upload: UploadFile, folder: Path) -> tuple[str, str]:
    name = upload.filename or ""
    parts = name.replace("\\", "/").split("/")
    if "\0" in name or not {"", ".", ".."}.isdisjoint(parts) or len(name) > 1000 or len(parts) > 50:
        raise InputError(f"{name[:200]!r} cannot be a file's name. Give a short, relative one with no '..' in it.")
    path, digest = folder.joinpath(*parts), hashlib.sha256()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as saved:
            while block := upload.file.read(1 << 20):
                digest.update(block)
                saved.write(block)
    except FileExistsError:
        raise InputError(f"Two files are named {name}. Rename one.") from None
    except OSError as error:
        raise InputError(f"{name}: the server cannot save it: {error.strerror}.") from error
    return "/".join(parts), digest.hexdigest()
