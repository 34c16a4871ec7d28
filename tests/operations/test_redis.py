"""Redis as operators run it: with a password, with TLS, on a socket, and shared."""

import re
import shutil
import tempfile
from urllib.parse import quote

import pytest
import trustme

from fanfold.core.errors import InputError
from fanfold.store.redis.address import read_address
from fanfold.store.types import as_text
from tests.faults.replicated import Sentinel
from tests.faults.support import assert_exact, submit
from tests.faults.test_objects import JOB, answers, expected, rows_of
from tests.harness import ROOT, RedisServer, Site, eventually, free_port, marker, read_lines

PASSWORD = "hunter2 @:/?#%41+&é"
LOGIN = f":{quote(PASSWORD, safe='')}@"


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    folder, authority, port = tmp_path_factory.mktemp("tls"), trustme.CA(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "redis.pem")
    tls = {"tls_port": port, "tls_cert_file": folder / "redis.pem", "tls_key_file": folder / "redis.pem"}
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as short,
        RedisServer(folder, requirepass=PASSWORD, unixsocket=f"{short}/r.sock", tls_auth_clients="no", **tls) as redis,
    ):
        [rules] = re.findall(r"ACL SETUSER .*>PASSWORD (.*)", (ROOT / "docs/operations.md").read_text())
        for user, lacking in {"team": [], "blind": ["-info"], "mute": ["-@scripting"]}.items():
            allowed = [*rules.replace("fanfold:", "test-").split(), *lacking]
            redis.client.execute_command("ACL", "SETUSER", user, "on", f">{PASSWORD}2", *allowed)
        as_user = f"redis://{{}}:{quote(PASSWORD, safe='')}2@127.0.0.1:{redis.port}/1".format
        yield {
            "tls": f"rediss://{LOGIN}127.0.0.1:{port}/2?ssl_ca_certs={folder}/ca.pem",
            "socket": f"unix://{LOGIN}{short}/r.sock?db=3&decode_responses=True",
            "user": as_user("team"),
            "no INFO": as_user("blind"),
            "no scripts": as_user("mute"),
            "wrong password": f"redis://:hunter2@127.0.0.1:{redis.port}/0",
            "no password": redis.url,
            "unescaped password": f"redis://:{PASSWORD}@127.0.0.1:{redis.port}/0".replace(" @:", ""),
            "unknown authority": f"rediss://{LOGIN}127.0.0.1:{port}/0?ssl_ca_certs={folder}/other.pem",
            "wrong name": f"rediss://{LOGIN}localhost:{port}/0?ssl_ca_certs={folder}/ca.pem",
        }


@pytest.mark.parametrize("kind", ["tls", "user", "socket"])
def test_client_worker_and_scheduler_log_in_and_never_show_the_password(tmp_path, provider, urls, kind):
    with Site(tmp_path, provider, redis_url=urls[kind], log_level="debug") as site:
        worker, scheduler = site.worker(wait=False), site.start("schedule", "run")
        added = site.fanfold("schedule", "add", "s", site.job(), site.rows(5), "--every", "1s", "--out", "out.jsonl")
        worker.wait_for("Worker ready")
        scheduler.wait_for("Run ended: succeeded")
        assert [line["output"] for line in read_lines(tmp_path / "out.jsonl")] == list(map(marker, range(5)))
        for process in (added, scheduler.signal(), worker.signal()):
            assert "hunter2" not in process.wait(0).stderr
            assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("wrong password", "refused the login"),
        ("no password", "needs a password"),
        ("no scripts", "forbids this user"),
        ("unescaped password", "not a Redis URL"),
        ("unknown authority", "certificate"),
        ("wrong name", "certificate"),
    ],
)
def test_a_failed_login_names_its_cause_and_not_the_password(tmp_path, provider, urls, kind, message):
    with Site(tmp_path, provider, redis_url=urls[kind]) as site:
        for process in [site.start("worker"), site.start("schedule", "run")]:
            assert message in process.wait(2).stderr
            assert "hunter2" not in process.stderr


@pytest.mark.parametrize(
    "rest",
    [
        *(f":{head}{sign}hunter2@host:6379/0" for head in ("", "12") for sign in "/?#"),
        *(f":hunter2@host:6379/{database}" for database in ("fanfold", "O", "1/2", "-1")),
    ],
)
def test_a_url_that_would_lead_to_another_host_or_database_is_refused(rest):
    with pytest.raises(InputError, match="not a Redis URL") as raised:
        read_address(f"redis://{rest}")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["redis://host", "redis://host/", " redis://host/0/\n", "redis://:a@b@host?db=0"])
def test_a_url_may_be_written_loosely(url):
    options = read_address(url).options
    assert (options["host"], options.get("db", 0)) == ("host", 0)


def test_a_redis_that_has_forgotten_the_user_is_waited_for_and_no_answer_is_lost(tmp_path, provider):
    with RedisServer(tmp_path, appendfsync="always") as redis, Site(tmp_path, provider, redis) as site:
        making_the_user = "ACL", "SETUSER", "team", "on", ">hunter2", "~*", "&*", "+@all"
        redis.client.execute_command(*making_the_user)
        site.set(redis_url=redis.url.replace("//", "//team:hunter2@"))
        worker = site.worker(concurrency=4)
        provider.hold()
        run = site.start("run", site.job(), site.rows(12), "--json", "--out", "out.jsonl").wait_for("Following job")
        provider.wait_for(held=4)

        redis.kill()
        redis.start()
        provider.release()
        for process in (worker, run):
            process.wait_for("refused the login")
        redis.client.execute_command(*making_the_user)

        assert_exact(run.wait(0).json, provider.bill())
        assert "Traceback" not in worker.signal().wait(0).stderr


def test_the_manuals_acl_allows_every_command_of_the_scripts(redis_server):
    [rules] = re.findall(r"ACL SETUSER .*>PASSWORD (.*)", (ROOT / "docs/operations.md").read_text())
    allowed = set()
    for sign, is_category, name in re.findall(r" ([+-])(@?)(\w+)", rules):
        names = {as_text(each) for each in redis_server.client.acl_cat(name)} if is_category else {name}
        allowed = allowed | names if sign == "+" else allowed - names
    scripts = "".join(path.read_text() for path in (ROOT / "fanfold/store/redis").glob("*.lua"))
    used = {word.lower() for word in re.findall(r"'([A-Z]+)'", scripts)} & redis_server.client.command().keys()
    assert {"hset", "time", "publish"} <= used <= allowed


def test_a_user_without_info_is_told_what_that_costs_and_its_jobs_run(tmp_path, provider, urls):
    with Site(tmp_path, provider, redis_url=urls["no INFO"]) as site:
        worker = site.worker()
        assert submit(site.client(), 3).wait().rows.ok == 3
        assert "Add +info to its ACL" in worker.signal().wait(0).stderr


@pytest.mark.parametrize("database", [0, 1])
def test_cluster_mode_and_a_sentinel_in_place_of_redis_are_refused_with_the_reason(tmp_path, provider, database):
    with (
        RedisServer(tmp_path, cluster_enabled="yes", cluster_port=free_port()) as node,
        Sentinel(tmp_path, ["port PORT", f"sentinel monitor main 127.0.0.1 {node.port} 1"]) as sentinel,
        Site(tmp_path, provider) as site,
    ):
        for port, reason in ((node.port, "runs in cluster mode"), (sentinel.port, "is a Sentinel")):
            site.set(redis_url=f"redis://127.0.0.1:{port}/{database}")
            for process in [site.start("worker"), site.start("run", site.job(), site.rows(1))]:
                assert reason in process.wait(2).stderr


def test_two_deployments_share_one_redis_and_nothing_else(tmp_path, provider):
    with (
        RedisServer(tmp_path) as redis,
        Site(tmp_path / "a", provider, redis) as one,
        Site(tmp_path / "b", provider, redis) as other,
    ):
        scheduler = one.start("schedule", "run")
        waiting = other.client().submit(other.job(), other.rows(3))
        adding = [
            site.start("schedule", "add", "s", site.job(), site.rows(3), "--every", "1s") for site in (one, other)
        ]
        one.worker()
        scheduler.wait_for("Run ended: succeeded")
        assert [process.wait().returncode for process in adding] == [0, 0]
        assert [(job.id, job.status) for job in other.client().jobs()] == [(waiting.id, "queued")]
        assert other.client().workers() == []

        worker = other.worker(env=provider.env_for("sk-other"))
        assert waiting.wait().metadata["cacheHits"] == 0
        assert (provider.bill().by_key["sk-other"].requests, worker.returncode) == (3, None)
        assert {key.split(b":")[0].decode() for key in redis.client.scan_iter()} == {one.namespace, other.namespace}


@pytest.mark.full
@pytest.mark.parametrize("has_objects", [False, True])
def test_a_backup_restored_as_the_manual_says_goes_on_with_its_jobs(tmp_path, provider, has_objects):
    restored, objects = RedisServer(tmp_path, appendonly="no"), tmp_path / "objects"
    objects.mkdir()
    with RedisServer(tmp_path, repl_diskless_sync_delay=0) as redis, Site(tmp_path, provider, redis) as site:
        site.set(blob_url=objects if has_objects else "", lease_seconds=4)
        worker = site.worker(concurrency=2)
        provider.hold(after=6)
        job = site.client().submit(JOB, rows_of(12, 20_000), cache=False)
        provider.wait_for(held=2)
        site.spawn(["redis-cli", "-p", redis.port, "--rdb", restored.folder / "dump.rdb"]).wait(0)
        copy = shutil.copytree(objects, tmp_path / "copy")
        worker.kill()
        shutil.rmtree(objects)
        provider.release()
        with restored:
            restored.client.config_set("appendonly", "yes")
            eventually(lambda: (info := restored.client.info())["aof_rewrites"] and not info["aof_rewrite_in_progress"])
        restored.config["appendonly"] = "yes"
        with restored:
            site.set(redis_url=restored.url, blob_url=copy if has_objects else "")
            site.worker()
            assert site.fanfold("wait", job.id, "--json").json["unknownAttempts"] == 2
            assert (answers(site.client().job(job.id)), provider.bill().requests) == (expected(12), 14)
