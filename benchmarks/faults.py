"""What each contender does with invalid replies, a refused row, a rate limit and kill -9. Each case is run once."""

import sys
from dataclasses import replace

from benchmarks.contenders import CONTENDERS
from benchmarks.tables import table
from benchmarks.trial import Trial
from benchmarks.workload import Workload, marker

RPM = 6000
PATIENCE = 180
COLUMNS = ["lost", "wrong", "requests", "paidRepeats", "reportedShare", "unknownAttempts", "seconds", "note"]
LIMIT_COLUMNS = ["lost", "requests", "rateLimited", "paidRepeats", "reportedShare", "seconds", "note"]


def faults(provider, options):
    workload = Workload(options.rows or 1000, options.concurrency or 50, careful=True)
    contenders = [CONTENDERS[key] for key in options.only if key not in ("bare", "map")]

    def case(title, columns, workload, **behaviour):
        rows = {}
        for contender in contenders:
            print(f"{title}: {contender.name}", file=sys.stderr)
            rows[contender.name] = _run(provider, contender, workload, **behaviour)
        return table(f"{title} ({workload.rows:,} rows, {workload.concurrency} in flight)", columns, rows)

    structured = replace(workload, structured=True)
    yield case("One reply in five is billed but invalid", COLUMNS, structured, faults={"invalid": 0.2})
    refusal = {"contains": marker(workload.rows // 2), "fault": "bad_request"}
    yield case("One row is refused with a 400", COLUMNS, workload, rules=[refusal])
    limit = f"A limit of {RPM:,} requests a minute, enforced by the second"
    yield case(f"{limit}, and given to each that takes one", LIMIT_COLUMNS, replace(workload, rpm=RPM), rpm=RPM)
    yield case(f"{limit}, and told only by headers", LIMIT_COLUMNS, replace(workload, limit_in_headers=True), rpm=RPM)
    yield case("The calling process gets kill -9 halfway, and is started again", COLUMNS, workload, kill=True)


def _run(provider, contender, workload, kill=False, **behaviour):
    with Trial(provider, contender, workload, delay=0.05, **behaviour) as trial:
        trial.start()
        if kill:
            _kill_and_restart(trial)
        figures = trial.finish(PATIENCE + 60 * workload.rows / RPM)
    if not figures["finished"]:
        figures["note"] = "did not finish"
    elif figures["reportedTokens"] is None:
        figures["note"] = f"crashed with status {trial.client.status}"
        print(trial.client.command, figures["note"], file=sys.stderr)
    elif figures["billedTokens"]:
        figures["reportedShare"] = figures["reportedTokens"] / figures["billedTokens"]
    if kill and not contender.uses_workers:
        figures["note"] = figures.get("note", "the time is the second command's")
    return figures


def _kill_and_restart(trial):
    trial.provider.wait_for(answered=trial.workload.rows // 2, in_flight=1, timeout=PATIENCE)
    if trial.contender.uses_workers:
        trial.workers[0].kill()
        trial.add_workers()
    else:
        trial.client.kill()
        trial.start()
