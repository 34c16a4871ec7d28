"""How time and memory grow with the size of a job or a graph."""

import json
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.contenders import CONTENDERS, FANFOLD
from benchmarks.processes import run_to_end
from benchmarks.tables import at_most, medians, table, targets
from benchmarks.trial import measure
from benchmarks.workload import Workload

COLUMNS = ["seconds", "rate", "largestProcessMb", "redisPeak", "redisKept"]


def _modes(options):
    return [CONTENDERS[key] for key in ("embedded", "worker") if key in options.only]


def size(provider, options):
    small, concurrency = options.rows or 4000, options.concurrency or 500
    cases = {
        f"{mode.name}, {rows:,} rows": partial(measure, provider, mode, Workload(rows, concurrency), delay=0.05)
        for mode in _modes(options)
        for rows in (small, 10 * small)
    }
    found = medians(cases, options.repeats)
    yield table(f"Ten times the rows of 2 KB, 50 ms replies, {concurrency} in flight", COLUMNS, found)
    ratios = {}
    for mode in _modes(options):
        before, after = (found[f"{mode.name}, {rows:,} rows"] for rows in (small, 10 * small))
        ratios[f"{mode.name}: growth of peak memory"] = at_most(after["peakMb"] / before["peakMb"], 1.3)
        ratios[f"{mode.name}: growth of time"] = at_most(after["seconds"] / before["seconds"], 12)
    yield targets(ratios)


def million(provider, options):
    workload = Workload(options.rows or 1_000_000, options.concurrency or 500, row_bytes=60)
    found = medians({mode.name: partial(measure, provider, mode, workload) for mode in _modes(options)}, repeats=1)
    yield table(f"{workload.rows:,} rows of 60 bytes, instant replies, run once", COLUMNS, found)
    yield targets(
        {f"{name}: largest process, MB": at_most(row["largestProcessMb"], 300) for name, row in found.items()}
    )


def graphs(provider, options):
    small = options.rows or 9000

    def map_of(rows):
        return measure(provider, CONTENDERS["map"], Workload(rows, options.concurrency or 500), delay=0.05)

    shapes = {
        "nodes in a chain": (lambda count: _count_to(count, _chain(count)), small),
        "loop rounds": (lambda count: _count_to(count, _loop(count)), small),
        "mapAgent rows": (map_of, options.rows or 2000),
    }
    cases = {
        f"{shape}: {count:,}": partial(run, count)
        for shape, (run, least) in shapes.items()
        for count in (1, least, 10 * least)
    }
    found = medians(cases, options.repeats)
    yield table("Graphs of growing size, embedded", ["seconds", "largestProcessMb"], found)
    ratios = {}
    for shape, (_, least) in shapes.items():
        # Start-up is taken off both sides, where it would hide growth that is worse than linear.
        start_up, before, after = (found[f"{shape}: {count:,}"]["seconds"] for count in (1, least, 10 * least))
        name = f"Time for ten times the {shape}, less start-up"
        if before - start_up < 0.1:
            ratios[name] = {"met": "too quick to tell"}
        else:
            ratios[name] = at_most((after - start_up) / (before - start_up), 12)
    yield targets(ratios)


def _plus_one(source):
    return {"agent": "copyAgent", "inputs": {"n": f"{source}.add(1)"}, "params": {"namedKey": "n"}}


def _chain(count):
    nodes = {"n0": {"value": 0}} | {f"n{index}": _plus_one(f":n{index - 1}") for index in range(1, count)}
    nodes["last"] = {**_plus_one(f":n{count - 1}"), "isResult": True}
    return {"version": 0.5, "nodes": nodes}


def _loop(count):
    # Ten nodes a round, so that the smaller loop takes long enough to be timed.
    nodes = {f"n{index}": _plus_one(":total") for index in range(9)}
    nodes |= {"total": {"value": 0, "update": ":last"}, "last": {**_plus_one(":total"), "isResult": True}}
    return {"version": 0.5, "loop": {"count": count}, "nodes": nodes}


def _count_to(count, graph):
    with tempfile.TemporaryDirectory(prefix="fanfold-benchmark-") as name:
        folder = Path(name)
        (folder / "graph.json").write_text(json.dumps(graph))
        env = {"PATH": os.environ["PATH"], "HOME": name, "FANFOLD_HOME": str(folder / "home")}
        run = run_to_end([FANFOLD, "run", "graph.json", "--json"], folder, env)
        if json.loads(run.stdout.read_text())["data"] != {"last": count}:
            raise run.failure(f"did not count to {count}")
        return {"seconds": run.seconds, "largestProcessMb": run.peak_mb}
