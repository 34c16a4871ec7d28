"""Seeded random mixes of faults over several workflows, checked against the provider's bill.

    python -m tests.faults.chaos --seed 1 --faults 200

Each round runs one job of each workflow, with no cache, under a mix of three kinds of fault. The seed fixes the mixes
and the order of the faults; where exactly each one lands depends on the machine.
"""

import argparse
import contextlib
import random
import signal
import tempfile
import time
from collections import Counter

import fanfold
from tests.faults.chaos_jobs import CALL_USAGE, WORKFLOWS, Job
from tests.faults.support import LEASE, Proxy, delete_chord_keys, log_size, lose_last_writes, queue_key
from tests.harness import RedisServer, Site, eventually
from tests.provider import Provider

WORKERS, SLOTS = 2, 8
FAULTS_PER_ROUND, CALLS_PER_FAULT = 10, 10
DOUBLE_THE_QUEUE = (
    "for _, each in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do redis.call('LPUSH', KEYS[1], each) end"
)


class Faults:
    """Each public method is a fault, which is over when it returns. Recovery runs on into the next one."""

    def __init__(self, site, proxy, seed):
        self._site, self._redis, self._provider, self._proxy = site, site.redis, site.provider, proxy
        self._random = random.Random(seed)
        self._client = site.client()
        site.set(redis_url=proxy.url)
        self._workers = site.start_workers(WORKERS, concurrency=SLOTS)
        self._jobs = []
        self._lost_calls = 0

    def _victim(self):
        return self._workers[self._random.randrange(WORKERS)].wait_for("Worker ready")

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
        # A worker that cannot reach Redis at its start ends with a message, and leaves the rest to its init system.
        for worker in self._workers:
            worker.wait_for("Worker ready")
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

    def silence_connections(self):
        for worker in self._workers:
            worker.wait_for("Worker ready")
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


KINDS = [name for name in vars(Faults) if not name.startswith("_")]


class Chaos(Faults):
    def __init__(self, site, proxy, seed):
        super().__init__(site, proxy, seed)
        self._seed = seed
        self.faults, self.totals = Counter(), Counter()

    def run_round(self, most_faults):
        self.totals["rounds"] += 1
        chance = random.Random(f"{self._seed} {self.totals['rounds']}")
        mix = chance.sample(KINDS, 3)
        # Only its worker can save again what Redis forgot, so these two together lose usage for good.
        while {"lose_writes", "kill_worker"} <= set(mix):
            mix = chance.sample(KINDS, 3)
        self._provider.reset(delay=(0.01, 0.1), usage=CALL_USAGE, faults={"server_error": 0.02}, record=False)
        self._provider.hold()
        self._jobs = [Job(self._client, workflow, self.totals["rounds"]) for workflow in WORKFLOWS]
        self._lost_calls, lost_leases = 0, self._lost_leases()
        done = self._inject(chance.choices(mix, k=min(most_faults, FAULTS_PER_ROUND)))
        self._provider.release()
        self.totals["rows retried as suspects"] += sum(job.finish() for job in self._jobs)
        repeats, unknown = self._check()
        # A worker that outlives its lease saves its answers late, which makes their attempts known.
        late = SLOTS * (self._lost_leases() - lost_leases) + self._lost_calls
        print(
            f"Round {self.totals['rounds']}: {', '.join(done)}; {repeats} paid repeats, {unknown} unknown", flush=True
        )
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
            assert "Traceback" not in worker.stderr, str(worker)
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


def run(folder, seed, faults):
    """Raises AssertionError if a promise is broken. Gives the faults by kind, and the totals."""
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(Provider())
        redis = stack.enter_context(RedisServer(folder, appendfsync="always", auto_aof_rewrite_percentage=0))
        site = stack.enter_context(Site(folder, provider, redis, lease_seconds=LEASE, log_level="info"))
        site.afresh = True
        chaos = Chaos(site, stack.enter_context(Proxy(redis)), seed)
        while (left := faults - chaos.faults.total()) > 0:
            chaos.run_round(left)
        # A site prints its workers' logs as it closes, which only a failure needs.
        site.workers.clear()
    return chaos.faults, chaos.totals


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=30)
    arguments, started = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        faults, totals = run(folder, arguments.seed, arguments.faults)
    print(f"Every promise held through {faults.total()} faults, in {time.monotonic() - started:.0f} s.")
    for name, count in (*sorted(faults.items()), *totals.items()):
        print(f"{count:8,}  {name.replace('_', ' ')}")


if __name__ == "__main__":
    main()
