"""Seeded random mixes of faults over several workflows, checked against the provider's bill.

    python -m tests.faults.chaos --seed 1 --faults 1000

Each round runs one job of each workflow, with no cache, under a mix of three kinds of fault. The seed fixes the mixes
and the order of the faults; where exactly each one lands depends on the machine. Rounds mostly wait, so several
lanes of them run side by side, each with its own provider, workers and Redis in one of these set-ups:

    one         one Redis
    address     a primary and a replica behind one address
    sentinel    the same, watched by three Sentinels
    partitions  one Redis, and workers in network namespaces of their own (Linux only)
    objects     one Redis, and a folder as its object store
    both        Sentinels, and such an object store
"""

import argparse
import contextlib
import itertools
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import fanfold
from tests.faults.chaos_jobs import CALL_USAGE, WORKFLOWS, Job
from tests.faults.partitions import CABLES, OWN_NETWORK, SpreadSite, ip
from tests.faults.replicated import BehindOneAddress, WithSentinels, await_heartbeats
from tests.faults.support import LEASE, Proxy, delete_chord_keys, log_size, lose_last_writes, queue_key
from tests.harness import RedisServer, Site, eventually
from tests.provider import Provider

WORKERS, SLOTS = 2, 8
FAULTS_PER_ROUND, CALLS_PER_FAULT = 25, 16
DOUBLE_THE_QUEUE = (
    "for _, each in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do redis.call('LPUSH', KEYS[1], each) end"
)


class Faults:
    """Each public method is a fault, which is over when it returns. Recovery runs on into the next one."""

    def __init__(self, site, proxy, seed):
        self._site, self._redis, self._provider, self._proxy = site, site.redis, site.provider, proxy
        self._random = random.Random(seed)
        self._client = site.client()
        if proxy:
            site.set(redis_url=proxy.url)
        self._workers = site.start_workers(WORKERS, concurrency=SLOTS)
        self._jobs = []
        self._lost_calls = 0

    def _victim(self):
        return self._workers[self._random.randrange(WORKERS)].wait_for("Worker ready")

    def _await_workers(self):
        """One that cannot reach Redis at its start ends with a message, and leaves the rest to its init system."""
        for worker in self._workers:
            worker.wait_for("Worker ready")

    def _replace(self, worker):
        self._workers[self._workers.index(worker)] = self._site.worker(concurrency=SLOTS, wait=False)

    def kill_worker(self):
        (victim := self._victim()).kill()
        self._replace(victim)

    def stop_worker(self):
        victim = self._victim().signal().wait_for("Stopping once")
        eventually(lambda: self._provider.release(WORKERS * SLOTS) or victim.returncode is not None)
        self._replace(victim.wait(0))

    def freeze_worker(self):
        victim = self._victim().signal(signal.SIGSTOP)
        time.sleep(self._random.uniform(0.1, 2 * LEASE))
        # If its lease has run out, the other worker now has the slots to repeat its calls.
        self._provider.release(2 * WORKERS * SLOTS)
        time.sleep(0.2)
        victim.signal(signal.SIGCONT)

    def _restart_redis(self, kill):
        self._await_workers()
        kill()
        time.sleep(self._random.uniform(0, LEASE))
        self._redis.start()

    def kill_redis(self):
        self._restart_redis(self._redis.kill)

    def lose_writes(self):
        def cut_power():
            before, size = self._provider.bill(), log_size(self._redis)
            self._provider.release(SLOTS)
            time.sleep(0.1)
            lose_last_writes(self._redis, size)
            self._lost_calls += self._provider.bill().requests - before.requests

        self._restart_redis(cut_power)

    def _fail_over(self, replace, *, behind=False):
        self._await_workers()
        # The replica must not lack a submission or a resumption, which no worker could repair.
        self._redis.mend()
        if behind:
            self._redis.hold_replica()
            self._provider.release(3 * SLOTS)
            time.sleep(self._random.uniform(0.1, 1))
        replace()
        await_heartbeats(self._site, self._workers, LEASE)
        self._redis.mend()

    def kill_primary(self):
        self._fail_over(self._redis.kill_primary)

    def switch_over(self):
        self._fail_over(self._redis.switch_over)

    def promote_replica_that_is_behind(self):
        self._fail_over(self._redis.kill_primary, behind=True)

    def _partition(self, machines, cables):
        self._await_workers()
        for machine, cable in itertools.product(machines, cables):
            machine.plug(cable, "down")
        self._provider.release(SLOTS)
        time.sleep(self._random.uniform(0.1, 2 * LEASE))
        for machine, cable in itertools.product(machines, cables):
            machine.plug(cable, "up")
        await_heartbeats(self._site, self._workers, LEASE)

    def partition_worker(self):
        cables = self._random.choice([CABLES, CABLES[:1], CABLES[1:]])
        self._partition([self._random.choice(self._site.machines)], cables)

    def partition_redis(self):
        self._partition(self._site.machines, ["redis"])

    def object_store_outage(self):
        self._await_workers()
        folder = Path(self._site.env["FANFOLD_BLOB_URL"])
        away = folder.rename(folder.with_name("away"))
        self._provider.release(3 * SLOTS)
        time.sleep(self._random.uniform(0.2, 2))
        away.rename(folder)

    def silence_connections(self):
        self._await_workers()
        self._proxy.silence(requests=self._random.random() < 0.5)

    def double_messages(self):
        self._redis.client.eval(DOUBLE_THE_QUEUE, 1, queue_key(self._site))

    def delete_messages(self):
        self._redis.client.delete(queue_key(self._site))

    def delete_chords(self):
        delete_chord_keys(self._site)

    def pause_and_resume(self):
        job = self._random.choice(self._jobs)
        try:
            job.handle.pause()
        except fanfold.InputError:
            assert not job.is_at_work()
        time.sleep(self._random.uniform(0, 0.3))
        job.handle.resume()

    def provider_outage(self):
        self._provider.configure(rules=[{"status": 503}])
        time.sleep(self._random.uniform(0.2, 1))
        self._provider.configure(rules=[])


FAILOVERS = ["kill_primary", "switch_over", "promote_replica_that_is_behind"]
OWN_KINDS = {
    "one": ["kill_redis", "lose_writes", "silence_connections"],
    "address": [*FAILOVERS, "silence_connections"],
    "sentinel": FAILOVERS,
    "partitions": ["partition_worker", "partition_redis"],
    "objects": ["object_store_outage", "lose_writes"],
    "both": [*FAILOVERS, "object_store_outage"],
}
WITH_OBJECTS = ("objects", "both")
COMMON_KINDS = [name for name in vars(Faults) if name[0] != "_" and name not in itertools.chain(*OWN_KINDS.values())]
LANES = ["one", "address", "sentinel", "partitions", "one", "address", "both", "objects"]


class Chaos(Faults):
    def __init__(self, site, proxy, seed, setup):
        super().__init__(site, proxy, seed)
        self._seed, self._setup = seed, setup
        self.faults, self.totals = Counter(), Counter()

    def run_round(self, most_faults):
        self.totals["rounds"] += 1
        chance = random.Random(f"{self._seed} {self.totals['rounds']}")
        own, mix = OWN_KINDS[self._setup], []
        # Only its worker can save again what Redis forgot, so these two together lose usage for good.
        while not set(mix) & set(own) or {"lose_writes", "kill_worker"} <= set(mix):
            mix = chance.sample(COMMON_KINDS + own, 3)
        self._provider.reset(delay=(0.01, 0.1), usage=CALL_USAGE, faults={"server_error": 0.02}, record=False)
        self._provider.hold()
        is_padded = self._setup in WITH_OBJECTS
        self._jobs = [Job(self._client, workflow, self.totals["rounds"], is_padded=is_padded) for workflow in WORKFLOWS]
        self._lost_calls, lost_leases = 0, self._lost_leases()
        done = self._inject(chance.choices(mix, k=min(most_faults, FAULTS_PER_ROUND)))
        self._provider.release()
        self.totals["rows retried as suspects"] += sum(job.finish() for job in self._jobs)
        repeats, unknown = self._check()
        # A worker that outlives its lease saves its answers late, which makes their attempts known.
        late = SLOTS * (self._lost_leases() - lost_leases) + self._lost_calls
        name = f"Round {self.totals['rounds']} of {self._setup}, seed {self._seed}"
        print(f"{name}: {', '.join(done)}; {repeats} paid repeats, {unknown} unknown", flush=True)
        assert repeats <= unknown + late, f"{repeats} paid repeats, but {unknown} unknown attempts and {late} late"
        for job in self._jobs:
            job.handle.delete()

    def _inject(self, kinds):
        done = []
        for kind in kinds:
            eventually(lambda: self._provider.bill().held or not any(job.is_at_work() for job in self._jobs))
            if not any(job.is_at_work() for job in self._jobs):
                break
            # The provider lets the jobs go only so far between two faults.
            self._provider.release()
            self._provider.hold(after=CALLS_PER_FAULT)
            time.sleep(self._random.uniform(0, 0.15))
            getattr(self, kind)()
            done.append(kind)
        self.faults.update(done)
        return done

    def _lost_leases(self):
        return sum(worker.stderr.count("lost its lease") for worker in self._site.workers)

    def _check(self):
        for job in self._jobs:
            job.check_books(self._provider)
            job.check_rows()
        for worker in self._site.workers:
            assert "Traceback" not in worker.stderr, worker.stderr[worker.stderr.index("Traceback") - 500 :][:6000]
        assert all(worker.returncode is None for worker in self._workers)
        bill, statuses = self._provider.bill(), [job.handle.status() for job in self._jobs]
        unknown = sum(status.unknown_attempts for status in statuses)
        self.totals.update({"jobs": len(statuses), "rows": sum(status.rows.ok for status in statuses)})
        self.totals.update(
            {"billed calls": bill.billed, "paid repeats": bill.paid_repeats, "unknown attempts": unknown}
        )
        self.totals["jobs with an exact bill"] += sum(
            status.consumed_usage.total_tokens == sum(bill.by_model[model].total_tokens for model in job.models)
            for job, status in zip(self._jobs, statuses, strict=True)
        )
        return bill.paid_repeats, unknown


def _site(stack, folder, setup):
    """Also gives the proxy through which workers reach Redis, if there is one."""
    provider, settings = stack.enter_context(Provider()), {"lease_seconds": LEASE, "log_level": "info"}
    if setup in WITH_OBJECTS:
        settings["blob_url"] = Path(folder, "objects")
        settings["blob_url"].mkdir()
    if setup in ("address", "sentinel", "both"):
        pair = stack.enter_context((BehindOneAddress if setup == "address" else WithSentinels)(folder))
        return stack.enter_context(Site(folder, provider, pair, **settings)), getattr(pair, "address", None)
    redis = stack.enter_context(RedisServer(folder, appendfsync="always", auto_aof_rewrite_percentage=0))
    if setup == "partitions":
        return stack.enter_context(SpreadSite(folder, provider, redis, WORKERS, **settings)), None
    return stack.enter_context(Site(folder, provider, redis, **settings)), stack.enter_context(Proxy(redis))


def run(folder, seed, faults, setup="one"):
    """Raises AssertionError if a promise is broken. Gives the faults by kind, and the totals."""
    with contextlib.ExitStack() as stack:
        site, proxy = _site(stack, folder, setup)
        chaos = Chaos(site, proxy, seed, setup)
        while (left := faults - chaos.faults.total()) > 0:
            chaos.run_round(left)
        # A site prints its workers' logs as it closes, which only a failure needs.
        site.workers.clear()
    return chaos.faults, chaos.totals


def run_lanes(folder, seed, faults, setups):
    """Each in a process of its own. Gives what `run` does, summed, and the lanes that failed."""
    lanes, sums, failed = [], (Counter(), Counter()), []
    for number, setup in enumerate(setups):
        share, result = len(range(number, faults, len(setups))), Path(folder, f"{number}.json")
        flags = ["--seed", str(100 * seed + number), "--faults", str(share), "--lanes", setup, "--into", str(result)]
        command = [*OWN_NETWORK * (setup == "partitions"), sys.executable, "-m", "tests.faults.chaos", *flags]
        lanes.append((subprocess.Popen(command), f"{setup}, seed {100 * seed + number}", result))
    for process, name, result in lanes:
        if process.wait():
            failed.append(name)
            continue
        for total, part in zip(sums, json.loads(result.read_text()), strict=True):
            total.update(part)
    return *sums, failed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=80)
    parser.add_argument("--lanes", nargs="+", choices=OWN_KINDS, default=LANES, help="the set-up of each")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    arguments, started = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.into:
            [setup] = arguments.lanes
            if setup == "partitions":
                ip("link", "set", "dev", "lo", "up")
            arguments.into.write_text(json.dumps(run(folder, arguments.seed, arguments.faults, setup)))
            return
        faults, totals, failed = run_lanes(folder, arguments.seed, arguments.faults, arguments.lanes)
    if failed:
        sys.exit(f"These lanes failed, for the reasons above: {'; '.join(failed)}.")
    print(f"Every promise held through {faults.total()} faults, in {time.monotonic() - started:.0f} s.")
    for name, count in (*sorted(faults.items()), *totals.items()):
        print(f"{count:8,}  {name.replace('_', ' ')}")


if __name__ == "__main__":
    main()
