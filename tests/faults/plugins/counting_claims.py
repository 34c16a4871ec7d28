"""Prints each chord that a worker sends, and which of its tasks has claimed each closing row."""

import contextvars

from fanfold.cluster.worker import Worker
from fanfold.store.interface import Store
from fanfold.store.types import CLOSING_ROW

send_chord, claim_rows, on_loop = Worker._send_chord, Store.claim_rows, Worker._on_loop
task = contextvars.ContextVar("task")


def send_and_print(worker, slices):
    if slices:
        print("chord of", len(slices), flush=True)
    send_chord(worker, slices)


def name_and_run(worker, claiming):
    task.set(claiming.__name__)
    on_loop(worker, claiming)


async def claim_and_print(store, *arguments, **options):
    claimed = await claim_rows(store, *arguments, **options)
    for each in claimed:
        if each.row == CLOSING_ROW:
            print("closing row of", task.get(), flush=True)
    return claimed


Worker._send_chord, Store.claim_rows, Worker._on_loop = send_and_print, claim_and_print, name_and_run
