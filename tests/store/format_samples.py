"""Kept samples of what each format version stores. `python -m tests.store.format_samples` writes the present version's.

A sample holds a finished job, and a paused one with an ok row, a failed row with a nested map, and a row that has a
saved answer and waits for a tool. Once a version is released, its sample never changes.
"""

import base64
import contextlib
import gzip
import json
import sqlite3
import tempfile
from pathlib import Path

from fanfold.store.types import FORMAT_VERSION
from tests.harness import RedisServer, Site, marker
from tests.provider import Provider

FOLDER = Path(__file__).with_name("samples")
PLUGIN = """
import fanfold

@fanfold.workflow
async def part(run, text):
    return (await run.query(text)).content

@fanfold.workflow
async def sample(run, row):
    first = await run.query(row["text"], name="first")
    outcomes = await (await run.map(part, row.get("parts", []), name="parts")).load()
    for outcome in outcomes:
        if outcome.error:
            raise outcome.error
    tool = await run.ask("tool", {"name": "look", "arguments": {}, "callId": "call"}) if row.get("asks") else "none"
    return " ".join([first.content, *(outcome.value for outcome in outcomes), tool])
"""
PARTS = [marker(f"part-{number}") for number in range(20)]
ROWS = [{"text": marker(0)}, {"text": marker(1), "parts": PARTS}, {"text": marker(2), "asks": True}]


def _text(value):
    return base64.b64encode(value).decode()


def dump_redis(site):
    client, dumped = site.redis.client, {}
    for name in site.keys():  # noqa: SIM118
        key = f"{site.namespace}:{name}"
        if client.ttl(key) != -1:
            continue
        match client.type(key):
            case b"string":
                command, values = "SET", [client.get(key)]
            case b"hash":
                command, values = "HSET", [item for pair in client.hgetall(key).items() for item in pair]
            case b"list":
                command, values = "RPUSH", client.lrange(key, 0, -1)
            case b"set":
                command, values = "SADD", client.smembers(key)
            case _:
                scored = client.zrange(key, 0, -1, withscores=True)
                command, values = "ZADD", [item for member, score in scored for item in (b"%r" % score, member)]
        dumped[name] = [command, *map(_text, values)]
    return json.dumps(dumped).encode()


def dump_sqlite(site):
    with contextlib.closing(sqlite3.connect(site.folder / "home/fanfold.db")) as connection:
        connection.execute("VACUUM")
    return (site.folder / "home/fanfold.db").read_bytes()


def restore(site, version):
    name = f"{version}-{'redis.json' if site.redis else 'sqlite.db'}.gz"
    load(site, gzip.decompress((FOLDER / name).read_bytes()))


def load(site, content):
    if site.redis:
        for name, (command, *values) in json.loads(content).items():
            site.redis.client.execute_command(command, f"{site.namespace}:{name}", *map(base64.b64decode, values))
    else:
        site.write("home/fanfold.db", "").write_bytes(content)


def fill(site):
    site.provider.reset(rules=[{"contains": PARTS[7], "fault": "cut_off"}])
    site.set(plugins=site.write("plugin.py", PLUGIN))
    workers = site.start_workers(1)
    with site.environment():
        client = site.client()
        client.submit(site.job("finished.json"), [{"text": marker("finished")}]).wait()
        client.submit(site.write("paused.json", '{"workflow": "sample", "model": "openai/test"}'), ROWS).wait()
        client.close()
    for worker in workers:
        worker.signal().wait(0)


def main():
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, RedisServer(folder) as redis:
        for server, name, dump in ((None, "sqlite.db", dump_sqlite), (redis, "redis.json", dump_redis)):
            with Site(Path(folder, name), provider, server) as site:
                fill(site)
                (FOLDER / f"{FORMAT_VERSION}-{name}.gz").write_bytes(gzip.compress(dump(site), mtime=0))


if __name__ == "__main__":
    main()
