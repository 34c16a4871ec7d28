"""What `pack`, `dedupe` and `cascade` gain."""

import json
import subprocess
from functools import partial

from benchmarks import environments
from benchmarks.contenders import CONTENDERS
from benchmarks.simulation import AGREEMENT, CONFIDENCE, CONFIDENCES, simulate
from benchmarks.tables import at_least, at_most, medians, table, targets
from benchmarks.trial import measure
from benchmarks.workload import Workload

RPM, PACK = 300, 20
# The share of the cheap model's answers that agree, and the rows.
DIFFICULTIES = ((0.6, 1000), (0.8, 1000), (0.89, 1000), (0.95, 5000))


def pack(provider, options):
    rows, concurrency = options.rows or 2000, options.concurrency or 50
    # Both make the same number of requests, since the bare loop would take twenty times as long over the same rows.
    workloads = {
        "bare": Workload(rows // PACK, concurrency, row_bytes=100, rpm=RPM),
        "embedded": Workload(rows, concurrency, row_bytes=100, rpm=RPM, flags=("--pack", PACK)),
    }
    cases = {
        f"{CONTENDERS[key].name}, {each.rows:,} rows": partial(
            measure, provider, CONTENDERS[key], each, delay=0.05, rpm=RPM
        )
        for key, each in workloads.items()
    }
    found = {name: {**row, "rowRate": row["wholeRate"]} for name, row in medians(cases, repeats=1).items()}
    yield table(f"--pack {PACK} under {RPM} requests a minute, run once", ["rowRate", "requests", "rateLimited"], found)
    bare, packed = (row["rowRate"] for row in found.values())
    yield targets({"Rows a second, of the bare loop's": at_least(packed / bare, 15)})


def dedupe(provider, options):
    rows = options.rows or 20_000
    workload = Workload(
        rows, options.concurrency or 500, row_bytes=60, distinct=max(rows // 10, 1), flags=("--dedupe",)
    )
    modes = [CONTENDERS[key] for key in ("embedded", "worker") if key in options.only]
    found = medians({mode.name: partial(measure, provider, mode, workload) for mode in modes}, repeats=1)
    title = f"--dedupe on {rows:,} rows of 60 bytes, {workload.distinct:,} of them distinct, run once"
    yield table(title, ["seconds", "requests", "largestProcessMb"], found)
    yield targets(
        {f"{name}: largest process, MB": at_most(row["largestProcessMb"], 300) for name, row in found.items()}
    )


def cascade(provider, options):
    jobs = options.rows or 100
    # BARGAIN takes far longer over a job.
    peer_jobs = max(jobs // 25, 1)
    kinds = [(confidence, *difficulty) for difficulty in DIFFICULTIES for confidence in CONFIDENCES]
    task = json.dumps([[*kind, peer_jobs] for kind in kinds])
    command = [environments.python_for("bargain"), "-m", "benchmarks.peers.run_bargain", task]
    peers = json.loads(subprocess.check_output(command, cwd=environments.PEERS.parents[1]))
    found = {
        f"{agrees:.0%} of {rows:,} agree, {confidence} confidence": simulate(confidence, agrees, rows, jobs)
        | {"peerMissed": peer["missed"], "peerSpared": peer["spared"]}
        for (confidence, agrees, rows), peer in zip(kinds, peers, strict=True)
    }
    title = f"{jobs} jobs of each kind ({peer_jobs} for BARGAIN), at agreement {AGREEMENT} and confidence {CONFIDENCE}"
    yield table(title, ["missed", "spared", "peerMissed", "peerSpared"], found)
    fewest = min(row["spared"] for name, row in found.items() if "95%" in name)
    yield targets(
        {
            "Jobs below target, at worst": at_most(max(row["missed"] for row in found.values()), 0.1),
            "Queries spared where 95% agree, at worst": at_least(fewest, 0.85),
        }
    )
