"""What the two Batch APIs share: running a batch's requests, some of which fail or expire."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from multidict import CIMultiDict

from tests.provider.calls import Refusal


@dataclass
class Batch:
    id: str
    protocol: object
    headers: dict
    requests: dict[str, dict]
    """Bodies by custom id."""
    details: dict
    """What only its own API shows."""
    state: str = "running"
    deleted: bool = False
    created_at: float = field(default_factory=time.time)
    ended_at: float | None = None
    results: list[tuple] = field(default_factory=list)
    """(custom id, succeeded | errored | expired | canceled, status, body), shuffled."""


class Batches:
    def __init__(self, traffic):
        self.account = traffic.account
        self.files = {}
        self.all = {}
        self.creation_open = asyncio.Event()
        self.creation_open.set()
        self._notify = traffic.notify
        self._losses = Counter()

    def create(self, prefix, protocol, headers, requests, details):
        if self.account.behaviour.credit is not None and self.account.behaviour.credit <= 0:
            raise Refusal(429, "Out of credit.", kind="no_credit")
        number = int(next(reversed(self.all), "0")[-6:]) + 1
        return self._start(Batch(f"{prefix}_{number:06}", protocol, headers, requests, details))

    def running(self):
        return [
            [batch.id, batch.protocol.name, dict(batch.headers), batch.requests, batch.details]
            for batch in self.all.values()
            if batch.state == "running"
        ]

    def adopt(self, protocols, running):
        for batch_id, name, headers, requests, details in running:
            self._start(Batch(batch_id, protocols[name], CIMultiDict(headers), requests, details))

    def _start(self, batch):
        self.all[batch.id] = batch
        self.account.bill.batches += 1
        if (delay := self.account.behaviour.batch_delay) is not None:
            asyncio.get_running_loop().call_later(delay, self.finish, batch)
        self._notify()
        return batch

    def has_room(self, name, count):
        running = [batch for batch in self.all.values() if batch.state == "running" and batch.protocol.name == name]
        most = self.account.behaviour.batch_queue
        return most is None or count + sum(len(batch.requests) for batch in running) <= most

    def find(self, name, batch_id):
        batch = self.all.get(batch_id)
        if batch is None or batch.protocol.name != name or batch.deleted:
            raise Refusal(404, f"No batch found with id '{batch_id}'.")
        return batch

    def page(self, name, after, limit):
        """Some of one vendor's batches, newest first, and whether more follow."""
        batches = [batch for batch in reversed(self.all.values()) if batch.protocol.name == name]
        if after:
            batches = batches[batches.index(self.find(name, after)) + 1 :]
        batches = [batch for batch in batches if not batch.deleted]
        return batches[:limit], len(batches) > limit

    def finish(self, batch):
        if batch.state != "running":
            return
        chance = random.Random(f"{self.account.behaviour.seed} {batch.id}")
        batch.results = [self._run(batch, *request, chance.random()) for request in batch.requests.items()]
        chance.shuffle(batch.results)
        batch.state, batch.ended_at = "ended", time.time()
        self._notify()

    def cancel(self, batch):
        if batch.state != "running":
            raise Refusal(409 if batch.protocol.name == "openai" else 400, "The batch has already ended.")
        batch.results = [(custom_id, "canceled", None, None) for custom_id in batch.requests]
        batch.state, batch.ended_at = "cancelled", time.time()

    def _run(self, batch, custom_id, body, chance):
        loss = self._loss(repr(body), chance)
        if loss == "expired":
            return custom_id, "expired", None, None
        protocol, fault = batch.protocol, "server_error" if loss else None
        verdict, _ = self.account.receive(protocol, batch.id, batch.headers, body, batched=True, fault=fault)
        if verdict.refusal:
            return custom_id, "errored", *protocol.error(verdict.refusal)
        return custom_id, "succeeded", 200, protocol.response(verdict, body, batched=True)

    def _loss(self, question, chance):
        behaviour = self.account.behaviour
        for loss, rate in behaviour.batch_faults.items():
            if 0 <= chance < rate and (rate >= 1 or self._losses[question] != behaviour.fault_streak):
                self._losses[question] += 1
                return loss
            chance -= rate
        return None
