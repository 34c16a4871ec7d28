"""Jobs that are larger than the room in the provider's batch queue."""

import pytest

from fanfold.engine.attempts.batches import Batch, QueueRoom
from tests.harness import marker, read_lines

QUEUES = pytest.mark.parametrize(
    ("protocol", "at_creation"), [("openai", False), ("openai", True), ("anthropic", True)]
)


def start(site, protocol, *flags):
    site.settings_file.write_text(f"[providers.{protocol}]\nprices = {{input = 3, output = 15}}\n")
    job = site.job(model=f"{protocol}/test", query={"maxTokens": 50})
    return site.start("run", job, site.rows(400), "--batch", "--out", "out.jsonl", "--json", *flags)


def sizes_once_done(site, provider, run):
    status, bill = run.wait(0).json, provider.bill()
    assert [line["output"] for line in read_lines(site.folder / "out.jsonl")] == [marker(n) for n in range(400)]
    assert (status["consumedUsage"], bill.paid_repeats, status["unknownAttempts"]) == (bill.usage, 0, 0)
    assert provider.kept() == []
    return [len(batch["custom_ids"]) for batch in provider.batches() if batch["state"] == "ended"]


@QUEUES
def test_a_job_that_fills_the_queue_itself_makes_the_batches_it_needs(embedded, provider, protocol, at_creation):
    provider.configure(batch_queue=100, batch_queue_refuses=at_creation, batch_delay=0.7)

    assert sizes_once_done(embedded, provider, start(embedded, protocol)) == [100] * 4


@pytest.mark.parametrize(
    ("protocol", "at_creation", "flags"), [("openai", False, []), ("anthropic", True, ["--budget", "100"])]
)
def test_batches_grow_back_once_others_have_left_the_queue(embedded, provider, protocol, at_creation, flags):
    provider.configure(batch_queue=0, batch_queue_refuses=at_creation)
    run = start(embedded, protocol, *flags).wait_for("The Batch API")

    provider.configure(batch_queue=None)

    assert sizes_once_done(embedded, provider, run) == [1, 399]


def test_batches_grow_when_a_crowded_queue_empties_even_if_each_ends_at_once(embedded, provider):
    provider.configure(batch_queue=12, batch_queue_refuses=True, batch_delay=None)
    run = start(embedded, "openai")
    provider.wait_for(batches=1)

    provider.configure(batch_queue=None, batch_delay=0)
    provider.finish_batches()

    sizes = sizes_once_done(embedded, provider, run)
    assert sizes[0] == 12
    assert len(sizes) <= 10


def test_a_refusal_that_is_seen_after_the_jobs_own_batch_has_ended_halves_nothing():
    refused = Batch("tag", "job", "openai/test", 0, size=100, behind=100)
    assert QueueRoom.after_refusal(refused, others=[]).requests == 100
