"""Sentinels as operators run them: from the deployment file, and with passwords and TLS."""

import re

import pytest
import redis
import trustme
from ruamel.yaml import YAML

from fanfold.core.errors import InputError
from fanfold.store.redis.address import read_address
from tests.faults.replicated import NAME, Sentinel
from tests.faults.support import assert_exact, submit
from tests.harness import PATIENCE, ROOT, RedisServer, Site, eventually, free_port
from tests.operations.deployments import REPLICA, SECRETS


def test_a_url_gives_the_sentinels_their_own_login_and_the_same_authority():
    address = read_address("rediss+sentinel://team:a%40b@one,[::1]:7/main/2?ssl_ca_certs=/ca&sentinel_password=c")

    assert address.options == {"username": "team", "password": "a@b", "db": 2, "ssl_ca_certs": "/ca"}
    login = {"username": "default", "password": "c", "ssl_ca_certs": "/ca"}
    assert address.sentinels == ({**login, "host": "one", "port": 26379}, {**login, "host": "::1", "port": 7})
    assert address.place == "Redis 'main' of the Sentinels at one:26379, ::1:7"


@pytest.mark.parametrize("rest", ["one:1", "one:1/0", "one:1,/main", "one:x/main", "one:1/main/x", "1/2@one:1/main"])
def test_a_wrong_url_is_refused_with_the_right_form_and_without_its_password(rest):
    with pytest.raises(InputError, match=r"look like redis\+sentinel://") as raised:
        read_address(f"redis+sentinel://:hunter2{'' if '@' in rest else '@'}{rest}")
    assert "hunter2" not in str(raised.value)


def tls_settings(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "redis.pem")
    tls = {"tls-cert-file": folder / "redis.pem", "tls-key-file": folder / "redis.pem", "tls-auth-clients": "no"}
    return tls | {"tls-ca-cert-file": folder / "ca.pem", "tls-replication": "yes"}


def sentinel_lines(tls, port):
    lines = ["port 0", "tls-port PORT", "requirepass hunter2s", *(f"{name} {value}" for name, value in tls.items())]
    return [*lines, f"sentinel monitor {NAME} 127.0.0.1 {port} 1", f"sentinel auth-pass {NAME} hunter2"]


def url_of(folder, sentinel):
    """Nothing answers at its first address."""
    query = f"ssl_ca_certs={folder}/ca.pem&sentinel_password=hunter2s"
    return f"rediss+sentinel://:hunter2@127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/{NAME}/3?{query}"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A primary and a Sentinel, each with TLS and a password of its own."""
    tls, port = tls_settings(folder := tmp_path_factory.mktemp("sentinel")), free_port()
    with (
        RedisServer(folder, requirepass="hunter2", tls_port=port, **tls),
        Sentinel(folder, sentinel_lines(tls, port)) as sentinel,
    ):
        yield url_of(folder, sentinel)


def test_a_job_runs_through_sentinels_with_passwords_and_tls(tmp_path, provider, guarded):
    with Site(tmp_path, provider, redis_url=guarded, log_level="debug") as site:
        worker = site.worker()
        assert submit(site.client(), 20).wait().rows.ok == 20
        assert "hunter2" not in worker.signal().wait(0).stderr
        assert "Traceback" not in worker.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("=hunter2s", "=hunter2x", "refused the login"),
        (":hunter2@", ":hunter2x@", "refused the login"),
        (f"/{NAME}/3", "/other/3", "There is no Redis 'other'"),
        ("ssl_ca_certs=", "ssl_ca_path=", "certificate"),
        ("ssl_ca_certs=", "authority=", "option after its `?`"),
    ],
)
def test_a_mistake_is_named(tmp_path, provider, guarded, right, wrong, message):
    with Site(tmp_path, provider, redis_url=guarded.replace(right, wrong)) as site:
        refused = site.fanfold("jobs", expect=2).stderr
    assert message in refused
    assert "hunter2" not in refused


def test_a_redis_in_place_of_the_sentinels_is_named(tmp_path, provider, redis_server):
    with Site(tmp_path, provider, redis_url=f"redis+sentinel://127.0.0.1:{redis_server.port}/{NAME}/0") as site:
        assert "that is no Sentinel" in site.fanfold("jobs", expect=2).stderr


@pytest.mark.full
def test_a_worker_follows_a_failover_with_passwords_and_tls(tmp_path, provider):
    tls, ports = tls_settings(tmp_path), [free_port(), free_port()]
    config = {"requirepass": "hunter2", "masterauth": "hunter2", "repl_diskless_sync_delay": 0, **tls}
    lines = [*sentinel_lines(tls, ports[0]), f"sentinel down-after-milliseconds {NAME} 1500"]
    with (
        RedisServer(tmp_path, tls_port=ports[0], **config) as primary,
        RedisServer(tmp_path, tls_port=ports[1], replicaof=f"127.0.0.1 {ports[0]}", **config) as replica,
        Sentinel(tmp_path, lines) as sentinel,
        Site(tmp_path, provider, redis_url=url_of(tmp_path, sentinel)) as site,
    ):
        sentinel.process.wait_for("+slave")
        worker = site.worker(concurrency=8)
        provider.hold(after=20)
        job = submit(site.client(), 200)
        provider.wait_for(held=8)
        eventually(lambda: "db3" in replica.client.info("keyspace") and primary.client.wait(1, 100))

        primary.kill()
        provider.release()

        worker.wait_for(f"The primary is now at 127.0.0.1:{ports[1]}")
        assert_exact(job.wait(PATIENCE).to_json(), provider.bill())


@pytest.mark.full
def test_the_nodes_of_the_compose_file_fail_over_and_keep_their_roles_at_a_restart(tmp_path, provider):
    services, password = YAML(typ="safe").load(REPLICA)["services"], SECRETS["REDIS_PASSWORD"]
    nodes = {name: each["networks"]["default"]["ipv4_address"] for name, each in services.items() if "networks" in each}
    ports = {address: free_port() for address in nodes.values()}

    def moved(text, own=""):
        """Only addresses and paths change."""
        text = re.sub(r"\$\{REDIS_PASSWORD.*?\}", password, text).replace("/etc/redis/", f"{ROOT}/config/")
        text = re.sub(r"(172[\d.]+)([ :])\d+", lambda it: f"127.0.0.1{it[2]}{ports[it[1]]}", text)
        return re.sub(r"(?m)^port \d+", f"bind 127.0.0.1\nport {ports.get(own)}", text)

    def start(name):
        (tmp_path / name).mkdir(exist_ok=True)
        shell, flag, script = services[name]["command"]
        env = {key: moved(value, nodes[name]) for key, value in services[name]["environment"].items()}
        process = site.spawn([shell, flag, f"cd {name}; {script.replace('$$', '$')}"], env)
        return process.wait_for("+monitor" if "sentinel" in name else "eady to accept connections")

    def role(name):
        with redis.Redis("127.0.0.1", ports[nodes[name]], password=password) as client:
            return client.info("replication")["role"]

    with Site(tmp_path, provider, redis_url=moved(services["worker"]["environment"]["FANFOLD_REDIS_URL"])) as site:
        running = {name: start(name) for name in nodes}
        running["replica"].wait_for("Finished with success")
        for name in nodes.keys() - {"redis", "replica"}:
            running[name].wait_for("+slave").wait_for("+sentinel", times=2)
        site.worker()
        provider.hold(after=20)
        job = submit(site.client(), 60)
        provider.wait_for(held=16)

        running["redis"].kill()
        provider.release()
        running["sentinel-1"].wait_for("+switch-master")
        assert job.wait().to_json()["consumedUsage"] == provider.bill().usage

        running["replica"].kill()
        start("replica"), start("redis")
        eventually(lambda: (role("redis"), role("replica")) == ("slave", "master"))
        assert submit(site.client(), range(60, 65)).wait().rows.ok == 5
