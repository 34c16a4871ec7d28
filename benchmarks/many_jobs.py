"""What a job costs beyond its rows: many small ones, and many that only wait."""

import json
import sys
import time
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.processes import run_to_end
from benchmarks.tables import at_most, table, targets
from benchmarks.trial import Trial
from benchmarks.workload import MODEL, Workload

SETTLING_SECONDS, WATCHED_SECONDS = 5, 10


def _submit(trial, mode):
    command = [sys.executable, Path(__file__).with_name("submit_jobs.py"), f"openai/{MODEL}", mode]
    process = run_to_end(command, trial.folder, trial.env, patience=600)
    return json.loads(process.stdout.read_text() or "{}")


def _large(provider, contender, workload):
    with Trial(provider, contender, workload, delay=0.05) as trial:
        trial.start()
        before = trial.workers[0].cpu_so_far() if trial.workers else 0
        figures = trial.finish_cleanly()
        cpu = trial.workers[0].cpu_seconds - before if trial.workers else trial.client.cpu_seconds
        return {"lastEnd": figures["seconds"], "cpuMs": 1000 * cpu / workload.rows}


def _small(provider, contender, workload):
    with Trial(provider, contender, workload, delay=0.05) as trial:
        if contender.uses_workers:
            trial.add_workers()
        before = sum(worker.cpu_so_far() for worker in trial.workers)
        figures = _submit(trial, "wait")
        cpu = trial.workers[0].cpu_so_far() - before if trial.workers else figures["cpu"]
        return figures | {"cpuMs": 1000 * cpu / workload.rows, "lost": workload.rows - figures["right"]}


def _waiting(provider, count, mode, settings="", **behaviour):
    with Trial(provider, CONTENDERS["worker"], Workload(count, 64, row_bytes=200), **behaviour) as trial:
        (trial.folder / "fanfold.toml").write_text(settings)
        trial.add_workers()
        _submit(trial, mode)
        if mode == "batch":
            provider.wait_for(batches=count, timeout=300)
        time.sleep(SETTLING_SECONDS)
        worker, redis = trial.workers[0].cpu_so_far(), trial.redis.counters()["cpu"]
        time.sleep(WATCHED_SECONDS)
        return {
            "cpuShare": (trial.workers[0].cpu_so_far() - worker) / WATCHED_SECONDS,
            "redisShare": (trial.redis.counters()["cpu"] - redis) / WATCHED_SECONDS,
        }


def many_jobs(provider, options):
    workload = Workload(options.rows or 10_000, options.concurrency or 256, row_bytes=200)
    rows, ratios = {}, {}
    for contender in (CONTENDERS["worker"], CONTENDERS["embedded"]):
        large = rows[f"{contender.name}: one job"] = _large(provider, contender, workload)
        small = rows[f"{contender.name}: a job a row"] = _small(provider, contender, workload)
        ratios[f"CPU of a one-row job / of a row: {contender.name}"] = at_most(small["cpuMs"] / large["cpuMs"], 10)
        ratios[f"Seconds until the first job ends: {contender.name}"] = at_most(small["firstEnd"], 3)
    title = f"{workload.rows:,} rows. The CPU is the worker's, or embedded the whole process's, submitting included"
    yield table(title, ["firstEnd", "lastEnd", "cpuMs", "lost"], rows)
    yield targets(ratios)
    count = max(1, workload.rows // 10)
    waiting = {
        "No job": _waiting(provider, 0, "leave"),
        f"{count:,} jobs behind a limit of 1 request a minute": _waiting(
            provider, count, "leave", "[providers.openai]\nrpm = 1"
        ),
        f"{count:,} jobs in a provider's outage": _waiting(provider, count, "leave", rules=[{"status": 503}]),
        f"{count:,} jobs, each with a batch that is seconds old": _waiting(provider, count, "batch", batch_delay=None),
    }
    yield table("One worker while jobs wait", ["cpuShare", "redisShare"], waiting)
