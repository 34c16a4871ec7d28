"""Logs on standard error, as text or as a JSON object to a line."""

from __future__ import annotations

import datetime
import json
import logging
import sys

from fanfold.cli.console import printable
from fanfold.core.errors import InputError
from fanfold.core.settings import load_settings


class _Handler(logging.Handler):
    def __init__(self, *, as_json: bool, stamped: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._stamped = stamped

    def emit(self, record: logging.LogRecord) -> None:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(timespec="milliseconds")
        where, message = getattr(record, "where", {}), logging.Formatter().format(record)
        if self._as_json:
            line = json.dumps(
                {"time": time, "level": record.levelname.lower(), **where, "message": message}, default=str
            )
        else:
            start = f"{time} {record.levelname}" if self._stamped else f"{record.levelname.capitalize()}:"
            line = printable(" ".join([start, *(f"{name}={value}" for name, value in where.items()), message]))
        # Looked up each time, because a progress bar replaces it in order to stay below the logs.
        print(line, file=sys.stderr, flush=True)


def show_logs(*, service: bool = False, level: str | None = None, as_json: bool | None = None) -> None:
    """A service logs each failed attempt by default. A command that a person is watching shows only warnings."""
    if level is not None and level.lower() not in ("debug", "info", "warning", "error"):
        raise InputError("--log-level must be debug, info, warning or error.")
    settings = load_settings(log_level=level, log_json=as_json or None)
    handler = _Handler(as_json=settings.log_json, stamped=service)
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(service)
    logging.getLogger("fanfold").setLevel((settings.log_level or ("info" if service else "warning")).upper())
    if settings.log_level != "debug":
        handler.addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    """The store reports trouble with Redis once. Celery would add a traceback for each task and each reconnection."""
    if not record.name.startswith(("celery", "kombu")):
        return True
    error = record.exc_info and record.exc_info[0]
    # Billiard's error is that of reconnecting often, as to a demoted primary.
    about_redis = error and (error.__module__.startswith(("redis", "kombu", "billiard")) or issubclass(error, OSError))
    return record.levelno >= logging.ERROR and bool(error) and not about_redis
