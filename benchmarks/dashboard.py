"""A large job's page in Chromium, and searching that job while another one runs."""

import contextlib
import gzip
import json
import tempfile
import time
from functools import partial

from benchmarks.processes import BenchmarkFailed
from benchmarks.tables import at_least, at_most, medians, table, targets
from tests.harness import RedisServer, Site
from tests.web.browsing import chromium
from tests.web.serving import JOB, Server, succeeded

RARE = 1000
IN_FLIGHT, REPLY_SECONDS, WINDOW_SECONDS = 50, 0.1, 2
_PATIENCE = 3600


def dashboard(provider, options):
    rows = options.rows or 20_000
    for key, name in (("embedded", "Embedded"), ("worker", "On a worker")):
        if key in options.only:
            with _served(provider, on_worker=key == "worker") as server:
                yield from _measure(server, provider, name, rows, options.repeats)


@contextlib.contextmanager
def _served(provider, *, on_worker):
    provider.reset(record=False, delay=REPLY_SECONDS)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fanfold-benchmark-"))
        site = stack.enter_context(
            Site(folder, provider, stack.enter_context(RedisServer(folder)) if on_worker else None)
        )
        # Otherwise the site prints their logs.
        stack.callback(site.workers.clear)
        site.start_workers(1, concurrency=500)
        yield stack.enter_context(Server(site, token=None))


def _upload(server, rows, job, **options):
    lines = (
        f"T{at:07},The {'zebra' if at % RARE == RARE - 1 else 'parcel'} came late and was open." for at in range(rows)
    )
    content = gzip.compress("\n".join(["id,text", *lines]).encode(), 1)
    form = {"data": {"job": json.dumps(job), "cache": "false", **options}, "files": {"files": ("rows.csv.gz", content)}}
    return succeeded(server.post("/v1/jobs", timeout=_PATIENCE, **form))["id"]


def _measure(server, provider, name, rows, repeats):
    job_id, last = _upload(server, rows, {**JOB, "model": "echo"}), f"T{rows - 1:07}"
    while (job := server.finish(job_id))["status"] in ("queued", "running"):
        pass
    if job["rows"]["ok"] != rows:
        raise BenchmarkFailed(f"The job to be searched did not succeed: {job}")
    small = _upload(server, 20, {**JOB, "model": "echo"})
    server.finish(small)
    with chromium() as browser:
        opening = partial(_open, browser.new_page(), server.url)
        cases = {
            "The page of a job of 20 rows": partial(opening, small, "T0000000"),
            "Its first page": partial(opening, job_id, "T0000000"),
            "Its last page": partial(opening, f"{job_id}?start={max(0, rows - 20)}", last),
            "Its first page, with the dashboard loaded anew": partial(opening, job_id, "T0000000", anew=True),
            f"First matches of a word in one row of {RARE:,}": partial(
                opening, f"{job_id}?search=zebra", f"T{RARE - 1:07}"
            ),
            "The last row, found by its id": partial(opening, f"{job_id}?search={last}", last),
        }
        found = medians(cases, repeats)
    yield table(f"{name}: a job of {rows:,} rows, until the row is on the screen", ["shown"], found)

    whole = {"A word that is in no row": partial(_search_through, server, job_id)}
    yield table(f"{name}: a search to the end of {rows:,} rows", ["shown"], medians(whole, 1))

    other = _upload(server, 20_000 * repeats, JOB, concurrency=str(IN_FLIGHT))
    provider.wait_for(answered=IN_FLIGHT, timeout=_PATIENCE)
    rates = medians(
        {"Alone": partial(_rate, provider), "During a search": partial(_rate, provider, server, job_id)}, repeats
    )
    server.control(other, "cancel")
    yield table(f"{name}: another job, with {IN_FLIGHT} in flight and {REPLY_SECONDS} s replies", ["rate"], rates)
    share = rates["During a search"]["rate"] / rates["Alone"]["rate"]
    slowest = max(figures["shown"] for case, figures in found.items() if case.startswith("Its "))
    yield targets(
        {"Seconds to open a page": at_most(slowest, 1), "The other job's rate during a search": at_least(share, 0.9)}
    )


def _open(page, url, address, row_id, *, anew=False):
    page.goto(f"{url}/#/workers")
    page.get_by_role("heading", name="Workers").wait_for()
    if anew:
        page.goto("about:blank")
        page.goto(f"{url}/#/jobs/{address}", wait_until="commit")
    began = 0 if anew else page.evaluate(f"location.hash = '#/jobs/{address}', performance.now()")
    is_shown = f"() => document.querySelector('tbody')?.textContent.includes('{row_id}') && performance.now()"
    return {"shown": (page.wait_for_function(is_shown, timeout=_PATIENCE * 1000).json_value() - began) / 1000}


def _search_through(server, job_id):
    began, start = time.monotonic(), 0
    while start is not None:
        start = server.read(f"/v1/jobs/{job_id}/rows", search="nowhere", start=start)["next"]
    return {"shown": time.monotonic() - began}


def _rate(provider, server=None, job_id=None):
    before, began, start = provider.bill().requests, time.monotonic(), 0
    while time.monotonic() < began + WINDOW_SECONDS:
        if server:
            start = server.read(f"/v1/jobs/{job_id}/rows", search="nowhere", start=start)["next"] or 0
        else:
            time.sleep(WINDOW_SECONDS)
    return {"rate": (provider.bill().requests - before) / (time.monotonic() - began)}
