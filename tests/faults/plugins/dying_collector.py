"""Kills a worker as it starts a chord's collect task."""

import os
import signal

from celery import signals


@signals.task_prerun.connect
def die(task, **_):
    if task.name == "fanfold.collect":
        os.kill(os.getpid(), signal.SIGKILL)
