"""A primary and its replica, behind one address or watched by Sentinels. Each can stand for a site's RedisServer."""

import contextlib
import signal
import time

import redis

from fanfold.core import codec
from tests.faults.support import Proxy
from tests.harness import Process, RedisServer, eventually, free_port

NAME = "fanfold"
# Sentinel's own periods, in milliseconds, are made for machines that seldom fail. That of pings must stay:
# a replica is promoted only if its INFO, which a failover asks for each second, is under five such periods old.
HURRIED = {"info-period": 200, "ask-period": 100, "publish-period": 200, "tilt-trigger": 60000}


class Pair:
    def __init__(self, folder, **config):
        self._stack = contextlib.ExitStack()
        config |= {"repl_diskless_sync_delay": 0, "repl_diskless_load": "swapdb"}
        self.servers = [self._stack.enter_context(RedisServer(folder, **config)) for _ in range(2)]

    @property
    def client(self):
        return self.primary.client

    @property
    def replica(self):
        return self.servers[self.primary is self.servers[0]]

    def catch_up(self):
        """Wait until the replica has all that was written before this call."""
        written = self.client.info("replication")

        def has_it():
            with contextlib.suppress(redis.BusyLoadingError):
                state = self.replica.client.info("replication")
                return state.get("master_link_status") == "up" and (
                    state["master_replid"] != written["master_replid"]
                    or state["slave_repl_offset"] >= written["master_repl_offset"]
                )

        eventually(has_it)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()


class BehindOneAddress(Pair):
    """As a managed service is. `address` is a proxy, so connections outlive a move as they do one in the DNS."""

    def __init__(self, folder, **config):
        super().__init__(folder, **config)
        self.primary = self.servers[0]
        self.address, self._link = (self._stack.enter_context(Proxy(self.primary)) for _ in range(2))
        self.url = self.address.url
        self.replica.client.replicaof("127.0.0.1", self._link.port)
        self.catch_up()

    def hold_replica(self):
        """It stays listed, and gets nothing more."""
        self._link.silence()

    def _promote(self):
        self.primary = self.replica
        self.client.replicaof("NO", "ONE")
        self.address.server = self._link.server = self.primary

    def kill_primary(self):
        self.primary.kill()
        self._promote()

    def freeze_primary(self):
        """As when its machine is lost: connections stay open, and nothing answers."""
        self.primary.process.signal(signal.SIGSTOP)
        self._promote()

    def switch_over(self):
        """The old primary lives on as a replica, and closes no connection."""
        self._promote()
        self.replica.client.replicaof("127.0.0.1", self._link.port)

    def switch_over_slowly(self):
        """The address goes on leading to the demoted primary for a while."""
        old = self.primary
        self.switch_over()
        self.address.server = old
        time.sleep(3)
        self.address.server = self.primary

    def mend(self):
        if self.replica.process.returncode is not None:
            self.replica.config["replicaof"] = f"127.0.0.1 {self._link.port}"
            self.replica.start()
        self.catch_up()


class Sentinel:
    def __init__(self, folder, lines, **login):
        self.port = free_port()
        path = folder / f"sentinel-{self.port}.conf"
        lines = ["bind 127.0.0.1", f"dir {folder}", *(line.replace("PORT", str(self.port)) for line in lines)]
        path.write_text("\n".join(lines) + "\n")
        self.process = Process(["redis-server", path, "--sentinel"]).wait_for("+monitor")
        self.client = redis.Redis(host="127.0.0.1", port=self.port, **login)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.kill()


class WithSentinels(Pair):
    def __init__(self, folder, *, hurried=True, down_after=1500, **config):
        super().__init__(folder, **config)
        first, second = self.servers
        second.client.replicaof("127.0.0.1", first.port)
        eventually(lambda: first.client.info("replication")["connected_slaves"])
        lines = ["port PORT", f"sentinel monitor {NAME} 127.0.0.1 {first.port} 2"]
        lines.append(f"sentinel failover-timeout {NAME} 2000")
        # Sentinels that all notice at once split their votes, again and again.
        waits = [f"sentinel down-after-milliseconds {NAME} {down_after + later}" for later in (0, 200, 1500)]
        self.sentinels = [self._stack.enter_context(Sentinel(first.folder, [*lines, wait])) for wait in waits]
        for sentinel in self.sentinels if hurried else ():
            sentinel.client.execute_command("SENTINEL", "DEBUG", *(word for pair in HURRIED.items() for word in pair))
        self.url = f"redis+sentinel://{','.join(f'127.0.0.1:{each.port}' for each in self.sentinels)}/{NAME}/0"
        self.mend()

    @property
    def primary(self):
        _, port = self.sentinels[-1].client.sentinel_get_master_addr_by_name(NAME, return_responses=True)
        return next(server for server in self.servers if server.port == int(port))

    def hold_replica(self):
        """Its link breaks, and it cannot log in again."""
        self.replica.client.config_set("masteruser", "nobody")
        self.replica.client.config_set("masterauth", "nothing")
        self.replica.client.client_kill_filter(_type="master")

    def kill_primary(self):
        (old := self.primary).kill()
        eventually(lambda: self.primary is not old)

    def switch_over(self):
        """The old primary takes writes until the Sentinels get round to it."""
        old = self.primary

        def begin():
            with contextlib.suppress(redis.ResponseError):
                return self.sentinels[-1].client.execute_command("SENTINEL", "FAILOVER", NAME)

        eventually(lambda: self.primary is not old or (begin() and False))

    def mend(self):
        self.client.config_set("masteruser", "")
        self.client.config_set("masterauth", "")
        if self.replica.process.returncode is not None:
            self.replica.config["replicaof"] = f"127.0.0.1 {self.primary.port}"
            self.replica.start()
        self.catch_up()

        def is_watching(sentinel):
            state, replicas = sentinel.client.sentinel_master(NAME), sentinel.client.sentinel_slaves(NAME)
            is_calm = (state["flags"], state["port"], state["num-other-sentinels"]) == ("master", self.primary.port, 2)
            return is_calm and [(each["flags"], each["master-link-status"]) for each in replicas] == [("slave", "ok")]

        eventually(lambda: all(map(is_watching, self.sentinels)))


def await_heartbeats(site, workers, lease_seconds):
    """Wait until each worker has renewed a lease on the present primary. Gives the seconds that it took."""
    since, pids = time.time(), {worker.pid for worker in workers}

    def have_all():
        client = site.redis.client
        renewed = client.zrangebyscore(f"{site.namespace}:leases", since + lease_seconds, "+inf")
        reports = client.hmget(f"{site.namespace}:reports", renewed) if renewed else []
        return pids <= {codec.decode(report)["pid"] for report in reports if report}

    eventually(have_all)
    return time.time() - since
