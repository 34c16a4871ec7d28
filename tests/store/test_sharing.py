"""How claims are shared among jobs, and work that grows with a job."""

import asyncio
from collections import Counter

from fanfold.store.types import CLOSING_ROW, Terms
from tests.store.test_contract import claim, nested_map, new_job


async def test_jobs_with_nothing_out_are_served_oldest_first_by_one_claim(store):
    for job in "qzak":
        await new_job(store, 1, job)
    assert [each.job for each in await claim(store, 3)] == ["q", "z", "a"]


async def test_claims_are_shared_by_priority(store):
    await new_job(store, 500, "low")
    await new_job(store, 500, "high", priority=2)

    shares = Counter([each.job for _ in range(50) for each in await claim(store, 4)])

    assert shares == {"high": 160, "low": 40}


async def test_a_late_small_job_overtakes_and_a_changed_priority_holds_at_once(store):
    await new_job(store, 500, "large", priority=-5)
    await claim(store, 100)
    await new_job(store, 3, "small", priority=-5)
    assert [each.job for each in await claim(store, 6)].count("small") == 3

    await new_job(store, 500, "other")
    await store.configure_job("large", Terms(b"", priority=5))
    assert Counter([each.job for _ in range(10) for each in await claim(store, 2)])["large"] >= 18


async def test_a_job_at_its_cap_leaves_the_rest_to_others_until_its_rows_end(store):
    await new_job(store, 50, "capped", concurrency=1)
    await new_job(store, 50, "free")

    held = await claim(store, 40, most_out=20)

    assert Counter(each.job for each in held) == {"capped": 3, "free": 20}
    await store.end_row(next(each for each in held if each.job == "capped"), b"done")
    assert [each.job for each in await claim(store, 40, most_out=20)] == ["capped"]


async def test_a_claim_ends_with_the_row_that_fills_its_bytes(store):
    await new_job(store, 9)
    assert [len(await claim(store, 9, most_bytes=size)) for size in (1, 11, 1000)] == [1, 3, 5]


async def test_a_closing_row_goes_only_to_a_claim_that_asks_for_one(store):
    await new_job(store, 1)
    await store.end_row(*await claim(store), b"done")

    assert await store.claim_rows("a", 1, 5, closing=0, most_out=9) == []
    assert [each.row for each in await store.claim_rows("a", 2, 0, closing=5, most_out=9)] == [CLOSING_ROW]


async def fail_all(store, count):
    await asyncio.gather(*(store.end_row(each, b"failed", "cause") for each in await claim(store, count)))


async def test_a_large_retry_goes_in_rounds_and_is_whole_between_them(store, connect):
    await new_job(store, 5100)
    await fail_all(store, 5100)
    await store.end_row(*await claim(store), b"closed")

    await store._submit("retry_job", job_id="j")

    job = await connect().job("j")
    assert (job.status, job.reason_kind, job.failed, job.ready) == ("paused", "retry", 100, 5000)
    assert await store.retry_job("j")
    job = await store.job("j")
    assert (job.status, job.failed, job.ready) == ("running", 0, 5100)
    assert [each.row for each in await claim(store, 6000)] == list(range(5100))


async def test_a_large_map_is_reopened_whole(store):
    await new_job(store, 1)
    [parent] = await claim(store)
    await nested_map(store, parent, 5100)
    await fail_all(store, 5100)
    await store.end_row(parent, b"failed", "cause")
    await store.end_row(*await claim(store), b"closed")
    await store.retry_job("j")

    found = await store.open_map(*await claim(store), "nested", 5100, b"definition")

    assert (found.ended, found.failed, (await store.job("j")).ready) == (0, 0, 5100)


async def test_an_alarm_rings_when_a_job_only_waits_for_batches_and_again_when_it_changes(store):
    await new_job(store, 2)
    first, second = await claim(store, 2)
    await store.ask(first, "batch", "ask", b"request")
    await store.park_row(first, ready=False)
    assert await store.alarms() == []

    await store.end_row(second, b"done")
    [(job, due)] = await store.alarms()
    assert await store.reset_alarm(job, due, 600)
    await store.put_record("table", "key", b"value", job="j")
    assert await store.alarms() == []

    await store.delete_job("j")
    assert not await store.reset_alarm(job, due, 0)
    assert await store.reset_alarm(*(await store.alarms())[0], 0)
    assert await store.alarms() == []
