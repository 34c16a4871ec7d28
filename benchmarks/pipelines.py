"""Jobs with steps: what fusing costs, how they grow, and the ticket pipeline beside DocETL."""

import json
from functools import partial

from benchmarks.contenders import Fanfold, FanfoldOnWorkers, Peer
from benchmarks.tables import at_least, at_most, medians, table, targets
from benchmarks.trial import Trial, measure
from benchmarks.workload import INSTRUCTION, Workload, marker, write_lines

GROUPS = 1000
ASK = {"prompt": INSTRUCTION + "\n\n${:row.text}"}
KIND = {"kind": ["complaint", "question", "praise"]}
RECORDS = [
    {"prompt": "List.", "output": {"fields": KIND}},
    {"where": {"kind": "complaint"}},
    {"explode": "tags"},
    {"reduce": {"by": "team", "fields": ["tags"], "prompt": "Merge."}},
]
TICKETS = [
    {"prompt": "Classify this ticket.", "output": {"fields": KIND}},
    {"where": {"kind": "complaint"}},
    {"reduce": {"by": "team", "fields": ["text"], "prompt": "Write a report."}},
]


def _with_steps(base, name, steps):
    class WithSteps(base):
        def prepare(self, folder, workload):
            environment = super().prepare(folder, workload)
            (folder / "job.json").write_text(json.dumps({"steps": steps}))
            return environment

    return WithSteps(name)


def fused(provider, options):
    queries, slots = options.rows or 10_000, options.concurrency or 500

    def three(contender):
        figures = measure(provider, contender, Workload(queries // 3, slots), delay=0.05)
        return figures | {"rate": 3 * figures["rate"], "cpuMs": figures["cpuMs"] / 3}

    cases = {}
    for base, where in ((Fanfold, "embedded"), (FanfoldOnWorkers, "on a worker")):
        cases[f"One step, {where}"] = partial(measure, provider, base(where), Workload(queries, slots), delay=0.05)
        cases[f"Three asks, {where}"] = partial(three, _with_steps(base, where, [ASK] * 3))
    found = medians(cases, options.repeats)
    yield table(f"{queries:,} queries of 2 KB, 50 ms replies, {slots} in flight", ["rate", "cpuMs"], found)
    ratio = {
        where: found[f"Three asks, {where}"]["rate"] / found[f"One step, {where}"]["rate"]
        for where in ("embedded", "on a worker")
    }
    yield targets({f"Three asks / one step, {where}": at_least(value, 0.8) for where, value in ratio.items()})


def _run_groups(provider, contender, rows, groups, slots, *, kill=False, **behaviour):
    """Each row is in one of `groups`, and every group's answer must come back."""
    with Trial(provider, contender, Workload(0, slots), **behaviour) as trial:
        lines = ({"id": str(n), "text": marker(n), "team": f"g{n % groups}", "tags": ["a"]} for n in range(rows))
        write_lines(trial.folder / "rows.jsonl", lines)
        trial.start()
        if kill:
            provider.wait_for(answered=rows // 2, in_flight=1, timeout=600)
            trial.client.kill()
            trial.start()
        if not trial.client.ended.wait(300 + rows / 100) or trial.client.status:
            raise trial.client.failure("did not end well")
        for worker in trial.workers:
            worker.kill()
        answered = {line["id"] for line in contender.results(trial.folder, {}) if line["status"] == "ok"}
        if answered != {f"g{number}" for number in range(groups)}:
            raise trial.client.failure(f"answered {len(answered)} of {groups} groups")
        processes, bill = (trial.client, *trial.workers), provider.bill()
        return {
            "seconds": trial.client.seconds,
            "cpuMs": 1000 * sum(process.cpu_seconds for process in processes) / rows,
            "largestProcessMb": max(process.peak_mb for process in processes),
            "requests": bill.requests,
            "paidRepeats": bill.paid_repeats,
        }


def records(provider, options):
    large = options.rows or 50_000
    rows, ratios = {}, {}
    for key, base, where in (("embedded", Fanfold, "embedded"), ("worker", FanfoldOnWorkers, "on a worker")):
        if key in options.only:
            contender = _with_steps(base, where, RECORDS)
            for size in (large // 10, large):
                rows[f"{size:,} records, {where}"] = _run_groups(provider, contender, size, min(GROUPS, size), 256)
            few, many = list(rows.values())[-2:]
            ratios[f"Time for ten times the records, {where}"] = at_most(many["seconds"] / few["seconds"], 12)
            ratios[f"Largest process in MB, {where}"] = at_most(many["largestProcessMb"], 300)
    yield table(f"Ask, where, explode, and reduce by {GROUPS:,} groups", ["seconds", "cpuMs", "largestProcessMb"], rows)
    yield targets(ratios)


def beside_docetl(provider, options):
    size, slots = options.rows or 2000, options.concurrency or 50
    contenders = [_with_steps(Fanfold, "fanfold, embedded", TICKETS), Peer("DocETL", "docetl")]
    for title, kill in (
        ("The ticket pipeline", False),
        ("The same, with kill -9 halfway; the time is the second command's", True),
    ):
        rows = {each.name: _run_groups(provider, each, size, 20, slots, kill=kill, delay=0.05) for each in contenders}
        columns = ["seconds", "cpuMs", "largestProcessMb", "requests", "paidRepeats"]
        yield table(f"{title} ({size:,} rows, 20 groups, 50 ms replies, {slots} in flight)", columns, rows)
