"""With -s this prints how long each of the dashboard's requests took."""

import gzip
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually
from tests.web.serving import JOB, Server, rows, succeeded

JOBS, ROWS = 1000, 1_000_000


def timed(server, path):
    start = time.perf_counter()
    answer = server.get(path)
    assert answer.status_code == 200 and len(answer.content) < 30_000, path
    return 1000 * (time.perf_counter() - start)


@pytest.mark.full
@pytest.mark.timeout(900)
def test_answers_stay_small_with_a_thousand_jobs_and_a_million_rows(site, provider):
    provider.configure(record=False, faults={"bad_request": 0.1})
    site.start_workers(1)
    table = gzip.compress("\n".join(["text", *(f"Ticket {number}" for number in range(ROWS))]).encode(), 1)
    form = {"data": {"job": json.dumps(JOB), "rpm": "3000"}, "files": {"files": ("tickets.csv.gz", table)}}
    with Server(site) as server, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: server.submit(rows=rows(1, number), model="echo"), range(JOBS)))
        eventually(lambda: not server.read("/v1/overview")["runningJobs"])

        uploading, meanwhile = pool.submit(server.post, "/v1/jobs", timeout=800, **form), []
        while not uploading.done():
            meanwhile.append(timed(server, "/v1/jobs?limit=25"))
            time.sleep(0.5)
        job = f"/v1/jobs/{succeeded(uploading.result())['id']}"
        eventually(lambda: server.read(job)["rows"]["failed"] > 20)

        print(
            f"\nThe list of jobs during the upload: {statistics.median(meanwhile):.0f} ms, at most {max(meanwhile):.0f}"
        )
        paths = ["/v1/overview", "/v1/jobs?limit=25", f"/v1/jobs?limit=25&offset={JOBS - 25}", "/metrics"]
        paths += [job + path for path in ("", "/timeline", "/definition", "/rows?limit=20&status=failed")]
        paths += [f"{job}/rows{path}" for path in ("?limit=20", f"?limit=20&start={ROWS - 20}", "/7", "/7/prompts")]
        for path in paths:
            print(f"{statistics.median(timed(server, path) for _ in range(15)):5.0f} ms  {path}")
        assert server.read(f"{job}/rows/{ROWS - 1}")["input"] == {"text": f"Ticket {ROWS - 1}"}
        assert server.read("/v1/jobs", offset=JOBS)["next"] is None
