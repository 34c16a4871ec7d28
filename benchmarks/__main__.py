"""Runs benchmarks, prints their tables as Markdown and saves their figures as JSON."""

import argparse
import datetime
import json
import os
import platform
import resource
import signal
import sys
from pathlib import Path

from benchmarks import (
    dashboard,
    documents,
    faults,
    fleet,
    growth,
    many_jobs,
    objects,
    paying,
    pipelines,
    quotes,
    replies,
    speed,
)
from benchmarks.contenders import CONTENDERS
from benchmarks.processes import BenchmarkFailed
from benchmarks.tables import markdown
from tests.provider import Provider

PARTS = {
    "speed": (speed.speed, "queries a second, CPU, memory and start-up beside the peers (10,000 rows)"),
    "faults": (faults.faults, "invalid replies, a refused row, a rate limit and kill -9 beside the peers (1,000 rows)"),
    "slots": (fleet.slots, "four workers on uneven replies beside the bare loop (6,000 rows)"),
    "scaling": (fleet.scaling, "1, 2, 4 and 8 workers, and one that joins mid-job (1,000 rows a worker)"),
    "redis": (fleet.redis, "Redis's CPU and bytes, and 5 ms of delay in front of it (10,000 rows)"),
    "jobs": (many_jobs.many_jobs, "10,000 one-row jobs beside one large job, and a thousand that only wait"),
    "steps": (pipelines.fused, "three fused asks beside a one-step job (10,000 queries)"),
    "records": (pipelines.records, "ask, where, explode and reduce for ten times the records (from 5,000)"),
    "docetl": (pipelines.beside_docetl, "the ticket pipeline beside DocETL, also under kill -9 (2,000 rows)"),
    "size": (growth.size, "time and memory for ten times the rows (from 4,000)"),
    "replies": (replies.large_replies, "a worker's memory under 4 and 8 replies of 50 MB at once"),
    "graphs": (growth.graphs, "time for ten times the nodes and loop rounds (from 9,000) and mapAgent rows (2,000)"),
    "documents": (documents.documents, "pages a second of typed PDFs beside release 0.1.0, and of OCR"),
    "quotes": (quotes.quotes, "placing 200 quotes in texts of 2 and 20 MB, and the event loop meanwhile"),
    "objects": (objects.speed, "a worker with an object store beside one without (10,000 rows)"),
    "gigabytes": (objects.documents, "5 GB of documents through a Redis of 256 MB; runs only when named"),
    "packed": (objects.million, "a million short rows with an object store; runs only when named"),
    "pack": (paying.pack, "--pack 20 beside the bare loop, under a limit on requests (2,000 rows)"),
    "dedupe": (paying.dedupe, "time and memory of --dedupe, where one row in ten is distinct (20,000 rows)"),
    "cascade": (paying.cascade, "simulated cascades beside BARGAIN (--rows is the jobs of each kind: 100)"),
    "dashboard": (
        dashboard.dashboard,
        "a large job's page in Chromium, and a search beside a running job (20,000 rows)",
    ),
    "million": (growth.million, "a million short rows, embedded and on a worker; runs only when named"),
}
LONG = ("gigabytes", "packed", "million")


def read_options():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:10}{about}" for name, (_, about) in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=[name for name in PARTS if name not in LONG])
    parser.add_argument(
        "--only", type=lambda text: text.split(","), default=list(CONTENDERS), help=",".join(CONTENDERS)
    )
    parser.add_argument("--rows", type=int, help="in place of each part's own size")
    parser.add_argument("--concurrency", type=int, help="in place of each part's own")
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median (default 3)")
    results = Path(__file__).with_name("results.json")
    parser.add_argument("--out", type=Path, default=results, help="the JSON file; its other parts are kept")
    options = parser.parse_args()
    if unknown := (set(options.parts) - set(PARTS)) | (set(options.only) - set(CONTENDERS)):
        parser.error(f"unknown part or contender: {', '.join(sorted(unknown))}")
    if any(number is not None and number < 1 for number in (options.rows, options.concurrency, options.repeats)):
        parser.error("--rows, --concurrency and --repeats must be at least 1")
    return options


def run_part(name, provider, options):
    part = {
        "date": datetime.date.today().isoformat(),
        "machine": f"{os.cpu_count()} cores, {platform.machine()}, {platform.system()}",
        "python": platform.python_version(),
        "loadAtStart": os.getloadavg()[0],
        "repeats": options.repeats,
        "tables": [],
    }
    for table in PARTS[name][0](provider, options):
        print(markdown(table), flush=True)
        part["tables"].append(table)
    saved = json.loads(options.out.read_text()) if options.out.exists() else {}
    options.out.write_text(json.dumps({**saved, name: part}, indent=1) + "\n")


def main():
    options = read_options()
    # Workers and Redis are ended by unwinding, so SIGTERM must unwind as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 10_240)), hard))
    failed = []
    with Provider() as provider:
        for name in options.parts:
            try:
                run_part(name, provider, options)
            except (BenchmarkFailed, TimeoutError) as failure:
                print(failure, file=sys.stderr)
                failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


main()
