"""The deployment files, read into the commands and variables that each process would get."""

import re
import shlex
from typing import NamedTuple

from ruamel.yaml import YAML

from tests.harness import ROOT

COMPOSE = ROOT / "docker-compose.yml"
REPLICA = ROOT / "docker-compose.replica.yml"
MANIFESTS = sorted((ROOT / "workers/kubernetes").glob("*.yaml"))
UNITS = sorted((ROOT / "workers/systemd").glob("*.service"))
SECRETS = {"REDIS_PASSWORD": "0123456789abcdef" * 4, "FANFOLD_API_TOKEN": "fedcba9876543210" * 4}


class Service(NamedTuple):
    command: list[str]
    env: dict[str, str]
    probe: list[str]
    stop_seconds: int


def instructions():
    """The Dockerfile's, as (keyword, the rest)."""
    lines = (ROOT / "workers/Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [tuple(line.split(" ", 1)) for line in lines if line and not line.startswith("#")]


def _entry_point(role):
    return [] if role == "redis" else YAML(typ="safe").load(dict(instructions())["ENTRYPOINT"])


def compose():
    def fill(text):
        return re.sub(r"\$\{(\w+):([-?])(.*?)\}", lambda it: it[3] if it[2] == "-" else SECRETS[it[1]], text)

    return {
        role: Service(
            _entry_point(role) + [fill(word) for word in service["command"]],
            {name: fill(value) for name, value in service["environment"].items() if value is not None},
            service["healthcheck"]["test"][1:],
            int(service["stop_grace_period"].removesuffix("s")),
        )
        for role, service in YAML(typ="safe").load(COMPOSE)["services"].items()
    }


def kubernetes():
    def fill(text):
        return re.sub(r"\$\((\w+)\)", lambda it: env[it[1]], text)

    services = {}
    for resource in (each for path in MANIFESTS for each in YAML(typ="safe").load_all(path)):
        if resource["kind"] not in ("Deployment", "StatefulSet"):
            continue
        pod, env = resource["spec"]["template"]["spec"], {}
        [container] = pod["containers"]
        for entry in container["env"]:
            secret = entry.get("valueFrom", {}).get("secretKeyRef")
            env[entry["name"]] = SECRETS[secret["key"]] if secret else fill(entry["value"])
        probe = container.get("readinessProbe") or container["livenessProbe"]
        if "httpGet" in probe:
            url = f"http://127.0.0.1:{container['ports'][0]['containerPort']}{probe['httpGet']['path']}"
            probe = {"exec": {"command": ["python", "-c", f"import urllib.request as r; r.urlopen({url!r})"]}}
        command = _entry_point(container["name"]) + [fill(word) for word in container["args"]]
        services[container["name"]] = Service(
            command, env, probe["exec"]["command"], pod["terminationGracePeriodSeconds"]
        )
    return services


def systemd():
    """Redis and the server have no unit, so they are Compose's. So is the URL, which stands for the secrets' file."""
    services = compose()
    for path in UNITS:
        unit = dict(line.split("=", 1) for line in path.read_text().splitlines() if re.match(r"\w+=", line))
        beside = services[role := path.stem.removeprefix("fanfold-")]
        env = dict([unit["Environment"].split("=", 1)], FANFOLD_REDIS_URL=beside.env["FANFOLD_REDIS_URL"])
        services[role] = Service(shlex.split(unit["ExecStart"]), env, beside.probe, int(unit["TimeoutStopSec"]))
    return services
