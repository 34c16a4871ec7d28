import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from fanfold.core.settings import Settings
from tests.harness import COMMAND, MODEL, PATIENCE, ROOT, Site, eventually, free_port, marker
from tests.operations.deployments import (
    COMPOSE,
    MANIFESTS,
    REPLICA,
    SECRETS,
    UNITS,
    compose,
    instructions,
    kubernetes,
    systemd,
)


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("deployment", [compose, kubernetes, systemd])
def test_every_process_has_longer_to_stop_than_it_takes_to_drain(deployment):
    assert (
        min(each.stop_seconds for each in deployment().values()) > Settings.model_fields["grace_seconds"].default + 10
    )


def test_one_setting_gives_every_process_the_same_object_store():
    for role, service in YAML(typ="safe").load(COMPOSE)["services"].items():
        assert ({"FANFOLD_BLOB_URL", "AWS_SECRET_ACCESS_KEY"} <= service["environment"].keys()) == (role != "redis")
    for path in MANIFESTS:
        assert ("{name: fanfold-objects, optional: true}" in path.read_text()) == (path.stem != "redis")


def test_redis_is_unpublished_no_secret_has_a_default_and_workers_can_be_scaled():
    services = YAML(typ="safe").load(COMPOSE)["services"]
    assert [port.split(":")[0] for service in services.values() for port in service.get("ports", ())] == ["127.0.0.1"]
    assert "ports" in services["server"]
    assert "container_name" not in services["worker"]
    for name in SECRETS:
        assert COMPOSE.read_text().count(f"${{{name}") == COMPOSE.read_text().count(f"${{{name}:?") > 0
    assert dict(instructions())["USER"] == "10001:10001"


@pytest.mark.parametrize(
    "deployment", [compose, *(pytest.param(each, marks=pytest.mark.full) for each in (kubernetes, systemd))]
)
def test_the_files_own_commands_make_a_service_that_runs_jobs_and_drains(tmp_path, provider, deployment):
    services, redis_port, port = deployment(), free_port(), free_port()
    here = {
        "@fanfold-redis:": "@127.0.0.1:",
        "@redis:": "@127.0.0.1:",
        "0.0.0.0": "127.0.0.1",
        "6379": str(redis_port),
        "8000": str(port),
        "/opt/fanfold/bin/fanfold": COMMAND,
        **dict.fromkeys(["/app/config/", "/etc/redis/", "/etc/fanfold/"], f"{ROOT}/config/"),
    }

    def moved(text):
        """Only addresses and paths change, each once."""
        if found := next((old for old in here if old in text), None):
            before, _, after = text.partition(found)
            return moved(before) + here[found] + moved(after)
        return text

    def start(role, command=None, *more):
        env = {name: moved(value) for name, value in services[role].env.items()}
        env["PATH"] = os.pathsep.join([str(Path(COMMAND).parent), os.environ["PATH"]])
        return site.spawn([*map(moved, command or services[role].command), *more], env)

    headers = {"authorization": f"Bearer {SECRETS['FANFOLD_API_TOKEN']}"}
    with (
        Site(tmp_path, provider) as site,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=PATIENCE, trust_env=False) as api,
    ):
        start("redis", None, "--bind", "127.0.0.1", "--port", redis_port).wait_for("eady to accept connections")
        assert "NOAUTH" in site.spawn(["redis-cli", "-p", redis_port, "ping"]).wait().stdout
        worker, scheduler, server = (start(role) for role in ("worker", "scheduler", "server"))
        worker.wait_for("Worker ready"), scheduler.wait_for("Scheduler ready"), server.wait_for("Serving on")
        assert "WARNING" not in worker.stderr.upper()
        for probe in [start(role, service.probe) for role, service in services.items()]:
            probe.wait(0)

        api.post("/v1/schedules/example/trigger").raise_for_status()
        scheduler.wait_for("Run ended: succeeded")

        provider.hold()
        body = {"job": {"model": MODEL, "prompt": "Summarise."}, "rows": [{"text": marker(1)}]}
        job = api.post("/v1/jobs", json=body).raise_for_status().json()["id"]
        provider.wait_for(held=1)
        eventually(lambda: "\nfanfold_backlog_rows 1" in api.get("/metrics").text)
        worker.signal().wait_for("Stopping once")
        provider.release()
        worker.wait(0)
        start("worker")
        eventually(lambda: api.get(f"/v1/jobs/{job}").json()["status"] == "succeeded")
        assert (api.get(f"/v1/jobs/{job}/results").json()["output"], provider.bill().requests) == (marker(1), 1)
        for process in (scheduler.signal(), server.signal()):
            process.wait(0)


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_compose_file_and_the_manifests_meet_their_schemas(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    run(tmp_path / "bin/pip", "install", "check-jsonschema", "kubernetes-validate")
    run(tmp_path / "bin/check-jsonschema", "--builtin-schema", "vendor.compose-spec", COMPOSE, REPLICA)
    checked = run(tmp_path / "bin/kubernetes-validate", "--strict", *MANIFESTS)
    resources = sum(len(list(YAML(typ="safe").load_all(path))) for path in MANIFESTS)
    assert (checked.stdout + checked.stderr).count(" passed ") == resources


@pytest.mark.full
def test_systemd_finds_nothing_wrong_with_the_units(tmp_path):
    for unit in UNITS:
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/fanfold/bin/fanfold", COMMAND))
    assert "fanfold" not in run("systemd-analyze", "verify", *tmp_path.iterdir()).stderr


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_the_dockerfile_installs_a_working_fanfold_from_what_it_copies(tmp_path):
    source, target = tmp_path / "src", tmp_path / "opt"
    sent = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    source.mkdir()
    for keyword, rest in instructions():
        if keyword == "COPY" and not rest.startswith("--from"):
            for name in rest.split()[:-1]:
                assert name in sent
                (shutil.copytree if name.endswith("/") else shutil.copy)(ROOT / name, source / name)
    install = next(rest for keyword, rest in instructions() if keyword == "RUN")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    run("sh", "-c", install.replace("/opt/fanfold", str(target)), cwd=source, env={**os.environ, "PATH": path})
    shutil.rmtree(source / "fanfold")
    arguments = ["run", "tasks/summarize.yaml", "tasks/samples/mixed", "--model", "echo", "--json"]
    assert json.loads(run(target / "bin/fanfold", *arguments, cwd=source).stdout)["rows"]["ok"] > 0
    run(target / "bin/python", "-c", "import fanfold.web.server, fanfold.schedules.scheduler, s3fs", cwd=source)
