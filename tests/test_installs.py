"""fanfold as a user gets it: installed elsewhere, beside their own Celery app, and from a fresh clone."""

import contextlib
import subprocess
import sys

import httpx
import pytest

from tests.harness import ROOT, clean_environment, eventually, free_port, marker, read_lines

OWN_APP = """
import os
from celery import Celery
app = Celery("own", broker=os.environ["CELERY_BROKER_URL"], backend=os.environ["CELERY_RESULT_BACKEND"])
@app.task
def add(a, b):
    return a + b
"""
SUBMITTER = """
import celery, fanfold, own
before = own.add.delay(1, 2)
with fanfold.Client() as client:
    job = client.submit({"model": "openai/test", "prompt": "Go."}, [{"text": "<<a>>"}, {"text": "<<b>>"}])
    assert job.wait().rows.ok == 2
    print(*(result.output for result in job.results()), before.get(60), own.add.delay(3, 4).get(60))
assert celery.current_app.main == "own"
assert not [name for name in own.app.tasks if "fanfold" in name]
"""


def test_a_process_with_its_own_celery_app_submits_a_job_and_neither_disturbs_the_other(cluster):
    cluster.write("own.py", OWN_APP)
    cluster.env |= {"CELERY_BROKER_URL": cluster.redis.url, "CELERY_RESULT_BACKEND": cluster.redis.url}
    own_worker = cluster.spawn(
        [sys.executable, "-m", "celery", "-A", "own", "worker", "-P", "solo", "-l", "info", "--without-mingle"]
    )
    elsewhere = "redis://127.0.0.1:1/0"
    cluster.worker(
        env={"CELERY_BROKER_URL": elsewhere, "CELERY_RESULT_BACKEND": elsewhere, "CELERY_CONFIG_MODULE": "nope"}
    )

    assert cluster.spawn([sys.executable, "-c", SUBMITTER]).wait(0).stdout == "<<a>> <<b>> 3 7\n"

    assert "fanfold." not in own_worker.stderr
    assert "own.add" not in cluster.workers[0].stderr


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_a_job_on_a_worker(cluster, tmp_path, source):
    target = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True, capture_output=True
        )
        [target] = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "--quiet", target], check=True)
    command = tmp_path / "env/bin/fanfold"

    cluster.spawn([command, "worker"]).wait_for("Worker ready")
    cluster.spawn([command, "run", cluster.job(), cluster.rows(50), "--out", "out.jsonl"]).wait(0)

    assert [line["output"] for line in read_lines(cluster.folder / "out.jsonl")] == list(map(marker, range(50)))
    assert "[web]" in cluster.spawn([command, "serve"]).wait(2).stderr


@pytest.mark.full
@pytest.mark.timeout(1200)
def test_make_demo_on_a_fresh_clone_prints_a_real_models_summaries_and_their_usage(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    demo = subprocess.run(
        ["make", "demo"], cwd=tmp_path / "clone", env=clean_environment(), capture_output=True, text=True
    )

    assert demo.returncode == 0, demo.stderr
    print(demo.stdout, demo.stderr[-400:])
    assert demo.stdout.count("## tasks/documents/") == 3
    assert "Summarize the text" not in demo.stdout
    assert "Usage: " in demo.stderr


@pytest.mark.full
@pytest.mark.timeout(900)
def test_at_the_lowest_versions_that_it_allows_it_runs_jobs_and_serves(cluster, tmp_path):
    uv, python = [sys.executable, "-m", "uv"], tmp_path / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    # Only an editable install has the project's own requirements count as direct ones.
    install = ["pip", "install", "--quiet", "--python", python, "--resolution", "lowest-direct"]
    subprocess.run([*uv, *install, "--editable", f"{ROOT}[aws,google,httpx,web]"], check=True)
    command, port = tmp_path / "env/bin/fanfold", free_port()
    schema = {"type": "object", "properties": {"summary": {"type": "string"}}, "required": ["summary"]}
    cluster.env |= cluster.provider.cloud_env() | cluster.provider.google_login(tmp_path)
    cluster.set(providers='{"openai": {"transport": "httpx"}}')

    cluster.spawn([command, "worker"]).wait_for("Worker ready")
    for model in ("openai/gpt-6-luna", "bedrock/m", "vertex/gemini-m"):
        for where in ({}, {"FANFOLD_REDIS_URL": ""}):
            job = cluster.job(model=model, output={"schema": schema})
            done = cluster.spawn([command, "run", job, cluster.rows(20), "--json"], env=where).wait(0)
            assert done.json["rows"]["ok"] == 20

    server = cluster.spawn([command, "serve", "--port", str(port)])

    def jobs():
        assert server.returncode is None, str(server)
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/v1/jobs", trust_env=False)

    assert eventually(jobs).status_code == 200
    assert httpx.get(f"http://127.0.0.1:{port}/openapi.json", trust_env=False).status_code == 200
