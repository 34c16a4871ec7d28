"""A worker with an object store, which is SeaweedFS's S3 server on loopback."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.contenders import CONTENDERS, FanfoldOnWorkers
from benchmarks.processes import BenchmarkFailed, Process
from benchmarks.tables import at_least, at_most, medians, table, targets
from benchmarks.trial import Trial, measure
from benchmarks.workload import Workload

DOCUMENT_BYTES, REDIS_MEMORY = 200_000, "256mb"
COLUMNS = ["seconds", "rate", "cpuMs", "redisCpuMs", "largestProcessMb", "redisPeakMb", "redisKept"]
# In a process of its own, so that none of the user's AWS settings can reach it.
MAKE_BUCKET = """
import time, s3fs
system = s3fs.S3FileSystem()
for _ in range(100):
    try:
        system.makedirs("bench", exist_ok=True)
        system.pipe_file("bench/ready", b"ready" * 1000)
        break
    except Exception:
        time.sleep(0.5)
else:
    raise SystemExit(1)
"""


@contextmanager
def s3_server():
    """Gives the variables that lead to its bucket, and to nothing else."""
    if not (weed := shutil.which("weed") or shutil.which(Path(sys.prefix, "seaweedfs/bin/weed"))):
        raise BenchmarkFailed("This part needs SeaweedFS's `weed` on the PATH. `make seaweedfs` installs it.")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as stack:
        spares = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = {name: spare.getsockname()[1] for name, spare in zip(names, spares, strict=True)}
    keys = {"accessKey": "benchmark", "secretKey": secrets.token_hex(16)}
    env = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "FANFOLD_BLOB_URL": "s3://bench/fanfold",
    }
    with tempfile.TemporaryDirectory(prefix="fanfold-benchmark-") as name:
        folder, bare = Path(name), {"PATH": os.environ["PATH"], "HOME": name}
        identity = {"name": "benchmark", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": folder, "master.telemetry": "false", **ports}
        options |= {"s3": "true", "s3.config": folder / "s3.json", "s3.port.iceberg": 0, "volume.max": 32}
        options |= {"s3.localSocket": folder / "s3.sock", "filer.localSocket": folder / "filer.sock"}
        with Process([weed, "server", *(f"-{key}={value}" for key, value in options.items())], folder, bare) as server:
            if subprocess.run([sys.executable, "-c", MAKE_BUCKET], env=bare | env, check=False).returncode:
                raise server.failure("did not become ready")
            yield env


class WithObjects(FanfoldOnWorkers):
    def __init__(self, env):
        super().__init__("With an object store")
        self._env = env

    def prepare(self, folder, workload):
        return super().prepare(folder, workload) | self._env


class OnDocuments(WithObjects):
    """Each row is a file."""

    def prepare(self, folder, workload):
        (folder / "documents").mkdir()
        with (folder / "rows.jsonl").open() as lines:
            for row in map(json.loads, lines):
                (folder / "documents" / f"{row['id']}.txt").write_text(row["text"])
        (folder / "rows.jsonl").unlink()
        return super().prepare(folder, workload)

    def command(self, workload):
        return ["documents" if word == "rows.jsonl" else word for word in super().command(workload)]

    def results(self, folder, report):
        return ({**result, "id": Path(result["id"]).stem} for result in super().results(folder, report))


def in_a_small_redis(provider, contender, workload):
    """`redisKept` is what is left once the job is packed, with the cache aside."""
    with Trial(provider, contender, workload) as trial:

        def redis(*words):
            return subprocess.check_output(["redis-cli", "-p", str(trial.redis.port), *words], text=True).split()

        redis("config", "set", "maxmemory", REDIS_MEMORY)
        trial.start()
        trial.client.ended.wait(120 + workload.rows / 20)
        deadline = time.monotonic() + 120
        while "unpacked" in redis("hvals", "fanfold:records:jobs with objects") and time.monotonic() < deadline:
            time.sleep(0.2)
        redis("del", "fanfold:cache", "fanfold:cache:age", *redis("keys", "fanfold:job:*:cached"))
        return trial.finish_cleanly() | {"redisPeakMb": trial.redis.counters()["peak_memory"] / 1e6}


def speed(provider, options):
    workload = Workload(options.rows or 10_000, options.concurrency or 500)
    with s3_server() as env:
        contenders = {"Redis alone": CONTENDERS["worker"], "With an object store": WithObjects(env)}
        cases = {name: partial(measure, provider, each, workload, delay=0.05) for name, each in contenders.items()}
        found = medians(cases, options.repeats)
    title = f"One worker, {workload.rows:,} rows of 2 KB, 50 ms replies, {workload.concurrency} in flight"
    yield table(title, ["rate", "wholeRate", "cpuMs", "redisCpuMs", "largestProcessMb"], found)
    ratio = found["With an object store"]["rate"] / found["Redis alone"]["rate"]
    yield targets({"Queries a second: with an object store / without": at_least(ratio, 0.9)})


def _beyond_redis(provider, make_contender, workload, title):
    with s3_server() as env:
        found = medians({"One worker": partial(in_a_small_redis, provider, make_contender(env), workload)}, 1)
    return table(f"{title}, through a Redis of {REDIS_MEMORY}, run once", COLUMNS, found), found["One worker"]


def documents(provider, options):
    workload = Workload(options.rows or 25_000, options.concurrency or 32, row_bytes=DOCUMENT_BYTES)
    shown, figures = _beyond_redis(provider, OnDocuments, workload, f"{workload.rows:,} documents of 200 KB")
    yield shown
    yield targets({"Largest process, MB": at_most(figures["largestProcessMb"], 300)})


def million(provider, options):
    workload = Workload(options.rows or 1_000_000, options.concurrency or 500, row_bytes=60)
    shown, figures = _beyond_redis(provider, WithObjects, workload, f"{workload.rows:,} rows of 60 bytes")
    yield shown
    yield targets(
        {
            "Redis kept per row, bytes, the cache aside": at_most(figures["redisKept"], 20),
            "Largest process, MB": at_most(figures["largestProcessMb"], 300),
        }
    )
