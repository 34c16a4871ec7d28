import sys
from pathlib import Path

import pytest

from tests.harness import marker
from tests.web.serving import TOKEN, Server, rows

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def check_with_schemathesis(server, *options):
    """Most requests name a job that exists. None deletes it, and none waits."""
    server.site.provider.reset(rules=[{"contains": marker(1), "fault": "bad_request"}])
    job_id = server.submit(rows=rows(3))
    server.finish(job_id)
    config = server.site.write("schemathesis.toml", f'[parameters]\n"path.job_id" = "{job_id}"\n"query.wait" = 0\n')
    command = [Path(sys.executable).with_name("schemathesis"), "--config-file", config, "run"]
    command += [f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {TOKEN}", "--checks", CHECKS]
    command += ["--exclude-operation-id", "delete_job", "--generation-deterministic", "--suppress-health-check", "all"]
    done = server.site.spawn([*command, *options], env={"NO_PROXY": "127.0.0.1"}).wait(expect=0, timeout=900)
    assert "passed" in done.stdout and "Traceback" not in server.process.stderr, str(server.process)


def test_generated_requests_get_the_answers_that_the_document_promises(server):
    check_with_schemathesis(server, "--phases", "examples,fuzzing", "--max-examples", 2)


@pytest.mark.full
@pytest.mark.timeout(1000)
def test_many_generated_requests_find_no_server_error(site):
    site.start_workers(1)
    with Server(site) as server:
        check_with_schemathesis(server, "--phases", "examples,coverage,fuzzing", "--max-examples", 40)
