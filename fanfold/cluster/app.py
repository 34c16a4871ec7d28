"""fanfold's own Celery app. It never becomes the current app, ignores CELERY_* and prefixes all its keys."""

from __future__ import annotations

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import Celery
from celery.backends.redis import RedisBackend
from celery.concurrency.thread import TaskPool
from kombu.exceptions import OperationalError
from kombu.transport import redis as kombu_redis
from redis import ConnectionPool
from redis.exceptions import RedisError

from fanfold.cluster.following import connection_following
from fanfold.store.redis.primary import Primary

QUEUE = "queue"
_HEALTH_SECONDS = 2
_RECONNECTING = {"interval_start": 0.25, "interval_step": 0.25, "interval_max": 0.5}
# Never connected to: each connection goes where the store has found the primary.
_URL = "redis://primary.invalid"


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

    connection_class: type[Any]

    @functools.cached_property
    def _transport(self) -> type[Any]:
        channel = type("Channel", (kombu_redis.Channel,), {"connection_class": self.connection_class})
        return type("Transport", (kombu_redis.Transport,), {"Channel": channel})

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        connection: Any = self.connection_for_write(**options)
        # Celery's own pauses grow to half a minute.
        connection.ensure_connection = functools.partial(connection.ensure_connection, **_RECONNECTING)
        return connection

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(_URL, **{**options, "transport": self._transport})

    def _get_backend(self) -> RedisBackend:
        pool: Any = functools.partial(ConnectionPool, connection_class=self.connection_class)
        return _ChordBackend(app=self, url=_URL, connection_pool=pool)


def make_app(primary: Primary, namespace: str) -> Celery:
    app = _App("fanfold", set_as_current=False, fixups=[], loader="celery.loaders.app:AppLoader")
    app.connection_class = connection_following(primary)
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
                "health_check_interval": _HEALTH_SECONDS,
            },
            "result_backend_transport_options": {"global_keyprefix": prefix, "retry_policy": {"max_retries": 0}},
            "result_expires": 600,
            "worker_enable_remote_control": False,
            "worker_enable_prefetch_count_reduction": False,
            "worker_cancel_long_running_tasks_on_connection_loss": False,
        }
    )
    # Left to their first use, tasks are made by the consumer's thread and the first chord's at once, and one fails.
    app.finalize()
    return app
