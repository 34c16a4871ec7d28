"""A worker's memory under very large replies."""

import base64
import random
import tempfile
from pathlib import Path

from benchmarks.processes import Process, Redis
from benchmarks.tables import at_most, table, targets
from tests.harness import COMMAND, Site

MEGABYTES = 50


def _measure(provider, count):
    with tempfile.TemporaryDirectory() as name, Redis(Path(name)) as redis, Site(name, provider, redis) as site:
        provider.hold()
        with Process([COMMAND, "worker", "--concurrency", count], site.folder, site.env) as worker:
            worker.wait_until_ready()
            job = site.client().submit(site.job(), site.rows(count))
            provider.wait_for(held=count)
            provider.release()
            if job.wait(300).rows.ok != count:
                raise worker.failure("failed a row")
        return {"largestProcessMb": worker.peak_mb, "leasesLost": worker.stderr.read_text().count("lost its lease")}


def _configure(provider):
    # Random, so that compression hides nothing.
    text = base64.b64encode(random.Random(1).randbytes(MEGABYTES * 750_000)).decode()
    provider.reset(rules=[{"text": text}], usage={"input": 10, "output": 10}, record=False)


def large_replies(provider, options):
    _configure(provider)
    counts = (4, options.rows or 8)
    found = {f"{count} at once": _measure(provider, count) for count in counts}
    provider.reset()
    yield table(f"Replies of {MEGABYTES} MB on one worker, run once", ["largestProcessMb", "leasesLost"], found)
    few, many = (row["largestProcessMb"] for row in found.values())
    yield targets(
        {
            "growth of peak memory": at_most(many / few, 1.3),
            "leases lost": at_most(sum(row["leasesLost"] for row in found.values()), 0),
        }
    )
