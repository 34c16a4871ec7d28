"""fanfold's own Celery app. It never becomes the current app, ignores CELERY_* and prefixes all its keys."""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from celery.backends.redis import RedisBackend
from celery.concurrency.thread import TaskPool
from kombu.exceptions import OperationalError
from redis.exceptions import RedisError

QUEUE = "queue"
_SOCKET_SECONDS = 3


def queue_key(namespace: str) -> str:
    return f"{namespace}:celery:{QUEUE}"


class _ChordBackend(RedisBackend):
    """Counts the slices of a chord. Nobody waits for a task's result, so none is subscribed to."""

    def on_task_call(self, producer: Any, task_id: str) -> None:
        pass

    def on_chord_part_return(self, *arguments: Any, **options: Any) -> None:
        # The end of a chord is only a hint, and the store reports trouble with Redis.
        with contextlib.suppress(RedisError, OperationalError):
            super().on_chord_part_return(*arguments, **options)

    def add_pending_result(self, result: Any, *_: Any, **__: Any) -> Any:
        return result

    def remove_pending_result(self, result: Any) -> Any:
        return result


class ThreadPool(TaskPool):
    """Celery looks a task up in the current app. That is ours on these threads alone, where no user code runs."""

    def __init__(self, *arguments: Any, app: Celery, **options: Any) -> None:
        super().__init__(*arguments, app=app, **options)
        self.executor = ThreadPoolExecutor(self.limit, "fanfold-task", initializer=app.set_current)


class _App(Celery):
    """Celery reads its URLs from the environment before its configuration, so they are passed around both."""

    url = ""

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(_broker_url(self.url), **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(_broker_url(self.url), **options)

    def _get_backend(self) -> RedisBackend:
        return _ChordBackend(app=self, url=_broker_url(self.url).replace("redis+socket:", "socket:"))


def _broker_url(url: str) -> str:
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    if parts.scheme == "unix":
        return f"redis+socket://{parts.netloc}{parts.path}?virtual_host={query.get('db', 0)}"
    if parts.scheme == "rediss":
        # Without this, Celery would not check the server's certificate.
        query.setdefault("ssl_cert_reqs", "required")
    path = f"/{query.pop('db')}" if "db" in query else parts.path
    return parts._replace(path=path, query=urlencode(query)).geturl()


def make_app(redis_url: str, namespace: str) -> Celery:
    app = _App("fanfold", set_as_current=False, fixups=[], loader="celery.loaders.app:AppLoader")
    app.url = redis_url
    prefix = queue_key(namespace).removesuffix(QUEUE)
    app.config_from_object(
        {
            "task_default_queue": QUEUE,
            "accept_content": ["json"],
            # A message is only a hint, and leases recover its rows, so it is acknowledged at once and never restored.
            "task_acks_late": False,
            "task_ignore_result": True,
            "task_publish_retry": False,
            "broker_connection_max_retries": None,
            "broker_connection_retry_on_startup": True,
            "broker_channel_error_retry": True,
            "broker_pool_limit": 4,
            "broker_transport_options": {
                "global_keyprefix": prefix,
                "priority_steps": [0],
                "ack_emulation": False,
                "socket_timeout": _SOCKET_SECONDS,
                "socket_connect_timeout": _SOCKET_SECONDS,
                "health_check_interval": _SOCKET_SECONDS,
            },
            "result_backend_transport_options": {"global_keyprefix": prefix, "retry_policy": {"max_retries": 0}},
            "result_expires": 600,
            "redis_socket_timeout": _SOCKET_SECONDS,
            "redis_socket_connect_timeout": _SOCKET_SECONDS,
            "worker_enable_remote_control": False,
            "worker_enable_prefetch_count_reduction": False,
            "worker_cancel_long_running_tasks_on_connection_loss": False,
        }
    )
    return app
