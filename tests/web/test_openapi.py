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


def test_every_field_parameter_and_answer_has_a_meaning(server):
    document = server.read("/openapi.json")
    operations = [operation for methods in document["paths"].values() for operation in methods.values()]
    bodies = [body["schema"] for each in operations for body in each.get("requestBody", {}).get("content", {}).values()]
    described = [(each["operationId"], each) for each in operations]
    described += [(parameter["name"], parameter) for each in operations for parameter in each.get("parameters", ())]
    described += [answer for each in operations for answer in each["responses"].items()]
    described += [
        field
        for shape in [*bodies, *document["components"]["schemas"].values()]
        for field in shape["properties"].items()
    ]
    assert [name for name, each in described if each.get("description") in (None, "", "Successful Response")] == []


def test_the_document_names_every_key_of_a_job_and_of_a_result_line(server, provider):
    provider.configure(rules=[{"contains": marker(1), "fault": "cut_off"}])
    job = server.finish(server.submit(rows=rows(2)))
    shapes = server.read("/openapi.json")["components"]["schemas"]
    given = {
        "Job": [job],
        "Step": job["steps"],
        "Cause": job["errors"],
        "ResultLine": server.results(job["id"], keep="*"),
    }
    given["WholeRow"] = [server.read(f"/v1/jobs/{job['id']}/rows/1")]
    for name, objects in given.items():
        assert {key for each in objects for key in each} <= shapes[name]["properties"].keys(), name
