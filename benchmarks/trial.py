"""One run of one contender, from an empty folder, an empty Redis and an empty bill."""

import json
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.processes import Process, Redis, cpu_of
from benchmarks.workload import judge, rows_of, write_lines


class Trial(ExitStack):
    def __init__(self, provider, contender, workload, **behaviour):
        super().__init__()
        self.provider, self.contender, self.workload = provider, contender, workload
        self._behaviour = behaviour
        self.workers = []

    def __enter__(self):
        super().__enter__()
        self.provider.reset(record=False, **self._behaviour)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="fanfold-benchmark-")))
        write_lines(self.folder / "rows.jsonl", rows_of(self.workload))
        # Nothing is inherited, so that no real key, proxy or setting of the user's can reach a contender.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LANG": "C.UTF-8", **self.provider.env}
        self.env |= self.contender.prepare(self.folder, self.workload)
        if self.contender.uses_workers:
            self.redis = self.enter_context(Redis(self.folder))
            self.env[self.contender.redis_variable] = self._workers_redis_url = self.redis.url
        return self

    def delay_redis(self, milliseconds):
        """Workers started from now on reach Redis through a proxy."""
        command = [sys.executable, Path(__file__).with_name("delay_proxy.py"), self.redis.port, milliseconds]
        proxy = self.enter_context(Process(command, self.folder))
        proxy.wait_until_ready(in_stdout=True)
        self._workers_redis_url = f"redis://127.0.0.1:{proxy.stdout.read_text().split()[0]}/0"

    def add_workers(self, count=1):
        """Starts workers and waits until they are ready. Worker N calls the provider with the key worker-N."""
        for _ in range(count):
            env = self.env | self.provider.env_for(f"worker-{len(self.workers)}")
            env[self.contender.redis_variable] = self._workers_redis_url
            command = self.contender.worker_command(self.workload)
            self.workers.append(self.enter_context(Process(command, self.folder, env)))
        for worker in self.workers[-count:]:
            worker.wait_until_ready()

    def start(self):
        if self.contender.uses_workers:
            if not self.workers:
                self.add_workers()
            self._redis_before = self.redis.counters()
        self._cpu_before = {worker: worker.cpu_so_far() for worker in self.workers}
        self._provider_cpu_before = cpu_of(self.provider.pid)
        self.client = self.enter_context(Process(self.contender.command(self.workload), self.folder, self.env))

    def finish(self, patience=None):
        """Waits for the command, ends the workers and returns the figures. After `patience` seconds it is killed."""
        finished = self.client.ended.wait(patience)
        for process in (self.client, *self.workers):
            process.kill()
        bill, report, rows = self.provider.bill(), self._report(), self.workload.rows
        # A worker outlives its jobs, so its start-up is not charged to one.
        cpu = self.client.cpu_seconds + sum(one.cpu_seconds - self._cpu_before.get(one, 0) for one in self.workers)
        peaks = [process.peak_mb for process in (self.client, *self.workers)]
        figures = {
            **judge(self.contender.results(self.folder, report), self.workload),
            "finished": finished,
            "seconds": self.client.seconds,
            "wholeRate": rows / self.client.seconds,
            "cpuMs": 1000 * cpu / rows,
            "providerCpuMs": 1000 * (cpu_of(self.provider.pid) - self._provider_cpu_before) / rows,
            "peakMb": sum(peaks),
            "largestProcessMb": max(peaks),
            "requests": bill.requests,
            "rateLimited": bill.statuses.get(429, 0),
            "paidRepeats": bill.paid_repeats,
            "peakInFlight": bill.peak_in_flight,
            "billedTokens": bill.total_tokens,
            "reportedTokens": report.get("consumedUsage", {}).get("totalTokens"),
            "unknownAttempts": report.get("unknownAttempts"),
        }
        if bill.billed and bill.last_answered_at:
            figures["busySeconds"] = bill.last_answered_at - bill.first_billed_at
            figures["rate"] = rows / figures["busySeconds"]
        return figures | (self._redis_figures() if self.contender.uses_workers else {})

    def finish_cleanly(self):
        """A speed counts only if every row came back right."""
        figures = self.finish(patience=120 + self.workload.rows / 20)
        if self.client.status or figures["right"] != self.workload.rows or figures["wrong"]:
            raise self.client.failure(f"got {figures['right']} of {self.workload.rows} rows right")
        return figures

    def _report(self):
        last_line = self.client.stdout.read_text().rstrip().rpartition("\n")[2]
        return json.loads(last_line) if last_line.startswith("{") else {}

    def _redis_figures(self):
        now, before, rows = self.redis.counters(), self._redis_before, self.workload.rows
        return {
            "redisCpuMs": 1000 * (now["cpu"] - before["cpu"]) / rows,
            "redisTraffic": (now["traffic"] - before["traffic"]) / rows,
            "redisCommands": (now["commands"] - before["commands"]) / rows,
            "redisKept": (now["memory"] - before["memory"]) / rows,
            "redisPeak": (now["peak_memory"] - before["memory"]) / rows,
        }


def measure(provider, contender, workload, *, workers=None, redis_delay_ms=None, **behaviour):
    with Trial(provider, contender, workload, **behaviour) as trial:
        if redis_delay_ms is not None:
            trial.delay_redis(redis_delay_ms)
        if workers:
            trial.add_workers(workers)
        trial.start()
        return trial.finish_cleanly()
