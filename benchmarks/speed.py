"""Queries a second, CPU, memory and start-up, beside the peers."""

from functools import partial

from benchmarks.contenders import CONTENDERS
from benchmarks.tables import at_least, at_most, medians, table, targets
from benchmarks.trial import measure
from benchmarks.workload import Workload

RATE_TARGETS = [
    ("embedded", "bare", 0.85),
    *(("embedded", peer, 1) for peer in ("deluge", "graphai", "curator", "celery")),
    ("worker", "bare", 0.75),
    ("worker", "celery", 5),
    ("map", "graphai", 2),
    ("map", "embedded", 0.6),
]


def speed(provider, options):
    workload = Workload(options.rows or 10_000, options.concurrency or 500)

    def cases(workload):
        return {key: partial(measure, provider, CONTENDERS[key], workload, delay=0.05) for key in options.only}

    one_row = cases(Workload(1, workload.concurrency))
    for warm_up in one_row.values():
        warm_up()
    start_ups = medians(one_row, options.repeats)
    found = medians(cases(workload), options.repeats)
    for key, figures in found.items():
        figures["startUp"] = start_ups[key]["seconds"]
        if "bare" in found:
            figures["ofBare"] = figures["rate"] / found["bare"]["rate"]
    yield table(
        f"{workload.rows:,} rows of 2 KB, 50 ms replies, {workload.concurrency} in flight",
        ["rate", "ofBare", "wholeRate", "cpuMs", "redisCpuMs", "peakMb", "startUp"],
        {CONTENDERS[key].name: figures for key, figures in found.items()},
    )
    ratios = {}
    for ours, other, bound in RATE_TARGETS:
        if ours in found and other in found:
            name = f"Queries a second: {CONTENDERS[ours].name} / {CONTENDERS[other].name}"
            ratios[name] = at_least(found[ours]["rate"] / found[other]["rate"], bound)
    if "embedded" in found and "deluge" in found:
        ratio = found["embedded"]["startUp"] / found["deluge"]["startUp"]
        ratios["One-row job: fanfold, embedded / lm-deluge"] = at_most(ratio, 1)
    if "worker" in found:
        ratios["CPU: Redis / fanfold, on a worker"] = at_most(
            found["worker"]["redisCpuMs"] / found["worker"]["cpuMs"], 0.15
        )
    if ratios:
        yield targets(ratios)
