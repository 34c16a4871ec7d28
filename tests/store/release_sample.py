"""A store of each kind as release 0.1.0 (commit 4f20795) left it, and what that release then did to finish its jobs.

`python -m tests.store.release_sample CHECKOUT` has a checkout of that commit write them. They hold a finished job, a
paused one, and jobs of each kind and a schedule's run whose processes were killed with calls in flight.
"""

import base64
import contextlib
import fcntl
import gzip
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.harness import RedisServer, Site, eventually, marker, read_lines
from tests.provider import Provider
from tests.store.format_samples import FOLDER, dump_redis, dump_sqlite, load

# A cache key holds the provider's address, and a schedule holds its folder, so neither may differ between runs.
PORT, PLACE = 29717, Path("/tmp/fanfold-release-sample")
SETTINGS = "".join(f"[providers.{name}]\nprices = {{input = 3, output = 15}}\n" for name in ("openai", "anthropic"))
SCHEMA = {"type": "object", "properties": {"found": {"type": "string"}}, "required": ["found"]}
FOLD = {"workflow": "summarize", "options": {"targetTokens": 100}, "query": {"maxTokens": 200}}


def _asking(prompt):
    return {"agent": "openAIAgent", "inputs": {"prompt": prompt}, "output": {"text": ".text"}, "isResult": True}


GRAPH = {
    "version": 0.5,
    "nodes": {
        "notes": {
            "agent": "mapAgent",
            "inputs": {"rows": ":row.chunks"},
            "params": {"rowKey": "part", "compositeResultKey": "note"},
            "graph": {"nodes": {"note": _asking(":part")}},
        },
        "report": _asking("Merge ${:notes.toJSON()}"),
    },
}
# Each job's keys, and the count of chunks in each of its rows. A map of more than 16 has rows of its own in the store.
JOBS = {
    "finished": ({}, [0] * 3),
    "paused": ({}, [0] * 4),
    "one-step": ({"output": {"schema": SCHEMA}}, [0] * 6),
    "concat": ({"workflow": "concat", "combine": {"prompt": "Merge these.", "tokens": 100}}, [20, 20, 3, 1]),
    "reduce": ({"reduce": {"prompt": "Merge these.", "tokens": 30}}, [0] * 40),
    "graph": (GRAPH, [20, 3, 2]),
    "batch": (FOLD, [2] * 3),
    "batch-unconfirmed": ({"model": "anthropic/test", **FOLD}, [2] * 3),
}
KILLED = ["one-step", "concat", "reduce", "graph"]
BATCHED = ["batch", "batch-unconfirmed"]
IN_FLIGHT = [
    [marker("one-step-1")],
    [marker("one-step-4")],
    [marker("concat-0-7")],
    [marker("concat-1-12"), "Merge"],
    [marker("concat-2-1")],
    [marker("reduce-3"), marker("reduce-5")],
    [marker("graph-0-9")],
    [marker("graph-1-0"), "Merge"],
    [marker("inbox-2")],
]


@contextlib.contextmanager
def deployment(redis):
    with PLACE.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(PLACE, ignore_errors=True)
        with Provider(PORT) as provider, Site(PLACE, provider, redis, retention_days=1e6, cache_days=1e6) as site:
            site.set(lease_seconds=5)
            site.settings_file.write_text(SETTINGS)
            _write_files(site)
            yield site


def _write_files(site):
    for name, (keys, sizes) in JOBS.items():
        site.write(f"{name}.json", json.dumps(keys)) if "nodes" in keys else site.job(f"{name}.json", **keys)
        rows = (
            {"chunks": [marker(f"{name}-{row}-{chunk}") for chunk in range(size)]}
            if size
            else {"text": marker(f"{name}-{row}")}
            for row, size in enumerate(sizes)
        )
        site.write(f"{name}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    _deliver(site, 0)


def _deliver(site, *numbers):
    for number in numbers:
        site.write(f"inbox/{number}.md", marker(f"inbox-{number}"))


def _run(site, name, *flags):
    flags = [*flags, *["--batch"] * (name in BATCHED), *["--model", "openai/test"] * (name == "graph")]
    return site.start("run", f"{name}.json", f"{name}.jsonl", "--out", f"{name}.out.jsonl", "--json", *flags)


def _scheduled_runs(site, count):
    def ended():
        (schedule,) = site.fanfold("schedule", "list", "--json").json
        return len(schedule["recentResults"]) == count and schedule["recentResults"]

    return eventually(ended)


def _fill(site):
    """Gives the jobs' ids."""
    provider = site.provider
    workers, scheduler = site.start_workers(1, concurrency=64), site.start("schedule", "run")
    ids = {"finished": _run(site, "finished").wait(0).json["id"]}
    timing = ["--cron", "0 0 29 2 *", "--no-catch-up", "--only-new"]
    site.fanfold("schedule", "add", "new", "finished.json", "inbox", *timing, "--out", "{job}.out.jsonl")
    site.fanfold("schedule", "trigger", "new")
    _scheduled_runs(site, 1)

    provider.hold(after=1)
    paused = _run(site, "paused", "--concurrency", 1)
    provider.wait_for(held=1)
    site.fanfold("pause", paused.job_id)
    provider.release()
    ids["paused"] = paused.wait(4).job_id

    provider.configure(batch_delay=None, rules=[{"contains": texts, "hold": True} for texts in IN_FLIGHT])
    runs = {name: _run(site, name) for name in [*KILLED, "batch"]}
    _deliver(site, 1, 2)
    site.fanfold("schedule", "trigger", "new")
    provider.wait_for(held=len(IN_FLIGHT), batches=1)
    provider.finish_batches()
    provider.wait_for(batches=2)
    # Nothing announces that every answer so far is saved.
    time.sleep(5)
    provider.hold_batch_creation()
    runs["batch-unconfirmed"] = _run(site, "batch-unconfirmed")
    provider.wait_for(batches=3)
    ids |= {name: run.job_id for name, run in runs.items()}
    for process in (*workers, scheduler, *runs.values()):
        process.kill()
    return ids


def restore(site, sample):
    load(site, base64.b64decode(sample["store"]))
    _deliver(site, 1, 2)
    site.provider.adopt_batches(sample["batches"])


def finish(site, ids):
    """Does what the jobs' owner would do next. Gives what each job then shows, and the requests that it all took."""
    runs = {name: _run(site, name) for name in [*KILLED, *BATCHED]}
    runs["paused"] = site.start("resume", ids["paused"], "--out", "paused.out.jsonl", "--json")
    # A worker that came first might end a job, and the same command would then start a new one.
    assert all(run.job_id for run in runs.values())
    site.start_workers(1, afresh=True)
    site.start("schedule", "run")
    runs["finished"] = site.start("wait", ids["finished"], "--out", "finished.out.jsonl", "--json")
    jobs = {name: _shown(site, run.wait(0).json, name) for name, run in runs.items()}
    jobs["from the cache"] = _shown(site, _run(site, "finished").wait(0).json, "finished") | {"id": None}

    _scheduled_runs(site, 2)
    _deliver(site, 3)
    site.fanfold("schedule", "trigger", "new")
    for name, result in zip(["next slot", "scheduled"], _scheduled_runs(site, 3), strict=False):
        jobs[name] = _shown(site, site.fanfold("status", result["job"], "--json").json, result["job"])
    jobs["next slot"]["id"] = None
    return {"jobs": jobs, "requests": _bodies(site.provider.requests())}


def _shown(site, status, name):
    lines = read_lines(site.folder / f"{name}.out.jsonl")
    keys = ("id", "status", "output", "consumedUsage", "cachedUsage", "cost", "unknownAttempts")
    shown = {key: status[key] for key in keys}
    return shown | {"lines": [[line["id"], line["output"], line.get("data")] for line in lines]}


def _bodies(calls):
    return sorted(json.dumps(call.body) for call in calls)


def path_of(redis):
    return FOLDER / f"release-0.1.0-{'redis' if redis else 'sqlite'}.json.gz"


@contextlib.contextmanager
def _released(checkout, redis):
    with deployment(redis) as site:
        site.env["PYTHONPATH"] = str(checkout)
        found = site.spawn([sys.executable, "-c", "import fanfold; print(fanfold.__file__)"]).wait(0).stdout
        assert Path(found.strip()).is_relative_to(checkout)
        yield site


def _make(checkout, redis):
    with _released(checkout, redis) as site:
        sample = {"ids": _fill(site), "batches": site.provider.running_batches()}
        sample["store"] = base64.b64encode((dump_redis if redis else dump_sqlite)(site)).decode()
        sample["asked"] = _bodies(site.provider.requests())
    with _released(checkout, redis) as site:
        restore(site, sample)
        sample |= finish(site, sample["ids"])
    path_of(redis).write_bytes(gzip.compress(json.dumps(sample).encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as server:
        for each in (None, server):
            _make(Path(sys.argv[1]).resolve(), each)
