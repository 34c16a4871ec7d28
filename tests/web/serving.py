"""A real `fanfold serve` process, and an HTTP client for it."""

import io
import json
import re

import httpx
import openpyxl

from tests.harness import MODEL, PATIENCE, marker

TOKEN = "a-token-for-tests"
JOB = {"model": MODEL, "prompt": "Summarise this.", "retry": {"attempts": 1}}


def rows(count, start=0):
    return [{"id": f"doc-{number}", "text": marker(number)} for number in range(start, start + count)]


def workbook(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(saved)
    return saved.getvalue()


class Server(httpx.Client):
    def __init__(self, site, *arguments, token=TOKEN, env=None):
        env = ({"FANFOLD_API_TOKEN": token} if token else {}) | (env or {})
        self.site = site
        self.process = site.start("serve", "--port", 0, *arguments, env=env).wait_for("Serving on")
        self.url = re.search(r"Serving on (\S+)", self.process.stderr)[1]
        headers = {"authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False)

    def bare(self, method, path, **options):
        """With no token, unless `options` give one."""
        return httpx.request(method, self.url + path, timeout=PATIENCE, trust_env=False, **options)

    def read(self, path, **query):
        return succeeded(self.get(path, params=query))

    def submit(self, job=JOB, **body):
        """Unless `body` says otherwise, no answer of an earlier test is reused."""
        return succeeded(self.post("/v1/jobs", json={"job": job, "cache": False, **body}))["id"]

    def finish(self, job_id):
        return self.read(f"/v1/jobs/{job_id}", wait=PATIENCE - 10)

    def control(self, job_id, verb, **body):
        return succeeded(self.post(f"/v1/jobs/{job_id}/{verb}", json=body))

    def results(self, job_id, **query):
        response = self.get(f"/v1/jobs/{job_id}/results", params=query)
        assert response.status_code == 200, response.text
        return [json.loads(line) for line in response.content.splitlines()]

    def job_count(self):
        return len(self.read("/v1/jobs", limit=500)["jobs"])

    def __exit__(self, *error):
        super().__exit__(*error)
        self.process.kill()
        assert "Traceback" not in self.process.stderr, str(self.process)


def succeeded(response):
    assert response.is_success, response.text
    return response.json()


def refused(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]
