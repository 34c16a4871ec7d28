"""More workers, a worker that joins late, and a distant Redis."""

import time
from functools import partial

from benchmarks.contenders import CONTENDERS
from benchmarks.tables import at_least, at_most, medians, table, targets
from benchmarks.trial import Trial, measure
from benchmarks.workload import Workload

BARE, ON_WORKERS = CONTENDERS["bare"], CONTENDERS["worker"]
SLOW_REPLY = 1


def slots(provider, options):
    rows, each = options.rows or 6000, options.concurrency or 50
    run = partial(measure, provider, delay=(0.1, 0.9))
    bare, ours = f"Bare loop, {4 * each} in flight", f"4 workers of {each} slots"
    cases = {
        bare: partial(run, BARE, Workload(rows, 4 * each)),
        ours: partial(run, ON_WORKERS, Workload(rows, each), workers=4),
    }
    found = medians(cases, options.repeats)
    yield table(f"{rows:,} replies of 0.1 to 0.9 s", ["seconds", "busySeconds", "peakInFlight"], found)
    clocks = {"Whole command": "seconds", "First to last call": "busySeconds"}
    yield targets(
        {
            f"{name} / the bare loop's": at_most(found[ours][key] / found[bare][key], 1.15)
            for name, key in clocks.items()
        }
    )


def scaling(provider, options):
    rows, each = options.rows or 1000, options.concurrency or 50
    run = partial(measure, provider, ON_WORKERS, delay=SLOW_REPLY)
    cases = {count: partial(run, Workload(rows * count, each), workers=count) for count in (1, 2, 4, 8)}
    found = medians(cases, options.repeats)
    for count, figures in found.items():
        figures["ofLinear"] = figures["rate"] / (count * found[1]["rate"])
    yield table(
        f"Workers of {each} slots, {rows:,} rows for each, {SLOW_REPLY} s replies",
        ["rate", "ofLinear", "peakInFlight", "seconds"],
        {f"{count} worker{'s' * (count > 1)}": figures for count, figures in found.items()},
    )
    joined = medians({"A second worker": partial(_join, provider, Workload(2 * rows, each))}, options.repeats)
    title = "A worker joins mid-job: time from its ready line until it calls, and until 90% of its slots are in use"
    yield table(title, ["firstCall", "busy"], joined)
    ratios = {f"{count} workers, of linear": at_least(found[count]["ofLinear"], 0.9) for count in (2, 4, 8)}
    yield targets({**ratios, "Seconds until a new worker is busy": at_most(joined["A second worker"]["busy"], 2)})


def _join(provider, workload):
    with Trial(provider, ON_WORKERS, workload, delay=SLOW_REPLY) as trial:
        trial.start()
        provider.wait_for(answered=workload.rows // 10, timeout=600)
        trial.add_workers()
        ready_at = time.time()
        bill = provider.wait_for(key="worker-1", in_flight=0.9 * workload.concurrency)
        joining = {"busy": time.time() - ready_at, "firstCall": max(0, bill.by_key["worker-1"].first_at - ready_at)}
        return trial.finish_cleanly() | joining


def redis(provider, options):
    workload = Workload(options.rows or 10_000, options.concurrency or 500)
    run = partial(measure, provider, ON_WORKERS, workload, delay=0.05)
    # The proxy itself takes CPU from the worker, so it is also measured with no delay.
    delays = {"Direct": None, "Through the proxy, no delay": 0, "Through the proxy, 5 ms a round trip": 5}
    found = medians({name: partial(run, redis_delay_ms=delay) for name, delay in delays.items()}, options.repeats)
    yield table(
        f"One worker and its Redis: {workload.rows:,} rows of 2 KB, 50 ms replies, {workload.concurrency} in flight",
        ["rate", "redisCpuMs", "redisTraffic", "redisCommands", "redisPeak", "redisKept"],
        found,
    )
