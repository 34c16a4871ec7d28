"""Which class serves a back end under given settings."""

from __future__ import annotations

from typing import TypeVar

from fanfold.core.settings import Settings
from fanfold.store.interface import Store

Backend = TypeVar("Backend", bound=Store)


def as_configured(backend: type[Backend], settings: Settings) -> type[Backend]:
    if not settings.blob_url:
        return backend
    from fanfold.store.blobs import with_objects

    return with_objects(backend, settings.blob_url.get_secret_value().strip())
