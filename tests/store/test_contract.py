"""What every back end of the store promises."""

import asyncio
import itertools
import random

import pytest

from fanfold.core.usage import NO_USAGE, Usage
from fanfold.store.types import CLOSING_ROW, NO_BUDGET, UNPRICED, Attempt, Bill, Claim, Correction, Gate, Terms, Verdict

tokens = itertools.count(1)
USAGE = Usage(10, 5, 3, 2, 1)
BINARY = bytes(range(256))


async def new_job(store, size, job="j", *, budget=NO_BUDGET, rate=1.0, fingerprint=None, **shares):
    await store.create_job(job, "näme", b"spec")
    await store.put_rows(job, 0, [b"row %d" % row for row in range(size)])
    return await store.seal_job(job, fingerprint or job, size, Terms(BINARY, budget, rate, **shares))


async def claim(store, count=1, runner="a", most_out=10**6, **limits):
    token = next(tokens)
    rows = await store.claim_rows(runner, token, count, closing=count, most_out=most_out, **limits)
    return [Claim(each.job, each.row, runner, token) for each in rows]


async def begin(store, held, name, *, reserve=0, gates=(), key=""):
    revision = (await store.job(held.job)).revision
    return await store.begin_attempt(held, Attempt(name, held.row, "m", reserve), revision, gates, key)


def settle(store, held, name, usage=USAGE, cost=7, path="", entry=b""):
    return store.settle_attempt(held, Attempt(name, held.row, "m"), Bill(usage, cost, "note"), path, entry)


async def journal(store, row, job="j"):
    [(_, entries)] = await store.load_rows(job, [row])
    return entries


async def nested_map(store, parent, size):
    found = await store.open_map(parent, "nested", size, b"definition")
    await store.put_rows("j", found.first, [b"child"] * size)
    await store.start_map(parent, "nested")
    return found.first


async def test_a_staged_job_is_neither_listed_nor_run_and_expires(store):
    await store.create_job("j", "name", b"spec")
    await store.put_rows("j", 0, [b"row"])
    assert (await store.job("j"), await store.job_ids(0, 10), await claim(store)) == (None, [], [])

    await store.expire(1e9, 1e9, staging_seconds=0)

    assert await store.spec("j") == b""
    assert await store.seal_job("j", "f", 1, Terms(b"")) == ""


async def test_a_job_keeps_its_text_and_bytes(store):
    await new_job(store, 2)
    job = await store.job("j")
    assert (job.name, job.controls, job.status, job.total, job.ready) == ("näme", BINARY, "running", 2, 2)
    assert await store.load_rows("j", [1, 0]) == [(b"row 1", {}), (b"row 0", {})]


async def test_the_same_content_is_one_job_until_it_has_finished(store):
    assert await asyncio.gather(*(new_job(store, 1, job, fingerprint="f") for job in "jk")) == ["j", "j"]
    await store.pause_job("j", "resume", "")
    assert await new_job(store, 1, "l", fingerprint="f") == "j"
    await store.cancel_job("j", "")
    assert await new_job(store, 1, "m", fingerprint="f") == "m"
    assert await store.job_ids(0, 10) == ["m", "j"]


async def test_each_row_is_claimed_once_in_order_and_only_under_a_lease_in_a_running_job(store, connect):
    await new_job(store, 10)
    assert await claim(store, runner="nobody") == []
    first, second = await asyncio.gather(claim(store, 4), claim(connect(), 4, "b"))
    assert sorted([[each.row for each in first], [each.row for each in second]]) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    await store.pause_job("j", "resume", "")
    assert await claim(store) == []
    assert (await begin(store, first[0], "x")).verdict is Verdict.STOPPED


async def test_the_closing_row_runs_once_after_all_rows_and_ends_the_job(store):
    await new_job(store, 2)
    first, second = await claim(store, 5)
    await store.end_row(second, b"two", "cause", b"example")
    assert await claim(store) == []
    assert await store.end_row(first, b"one")
    assert not await store.end_row(first, b"again")

    [closing] = await claim(store, 5)
    await store.end_row(closing, b"closed")

    job = await store.job("j")
    assert (closing.row, job.status, job.ok, job.failed, job.running) == (CLOSING_ROW, "succeeded", 1, 1, 0)
    assert await store.outcomes("j", -1, 3) == [b"closed", b"one", b"two", b""]
    assert (await store.causes("j"), await store.failed_rows("j", 0, 2, 9)) == ([("cause", 1, b"example")], [1])
    assert await store.get_record("notices", "j")


async def test_a_lost_claim_changes_no_outcome_but_its_usage_counts(store):
    await new_job(store, 1)
    [stale] = await claim(store)
    await begin(store, stale, "x", reserve=100)
    await store.release_lease("a")
    job = await store.job("j")
    assert (job.unknown, job.in_flight, job.reserved, job.ready) == (1, 0, 100, 1)
    [fresh] = await claim(store, runner="b")
    await store.write_journal(fresh, "path", b"fresh")

    assert (await begin(store, stale, "y")).verdict is Verdict.STOPPED
    assert not await store.write_journal(stale, "path", b"stale")
    assert not await store.end_row(stale, b"stale")
    await settle(store, stale, "x", path="path", entry=b"stale")

    job, [tally] = await store.job("j"), await store.tallies("j", 0, 1)
    assert (job.unknown, job.reserved, job.spent, await journal(store, 0)) == (0, 0, 7, {"path": b"fresh"})
    assert (tally.usage, tally.attempts, tally.unknown) == (USAGE, 1, 0)


async def test_a_row_that_ends_well_drops_its_journal_and_maps_and_a_failed_one_keeps_them(store):
    await new_job(store, 2)
    good, bad = await claim(store, 2)
    for held in (good, bad):
        await store.write_journal(held, "path", BINARY)
    first = await nested_map(store, good, 3)
    [child] = await claim(store)
    await store.write_journal(child, "path", b"child")
    await store.end_row(child, b"", "cause", b"x")

    await store.end_row(good, b"ok")
    await store.end_row(bad, b"failed", "cause", b"x")

    assert [await journal(store, row) for row in (0, 1, first)] == [{}, {"path": BINARY}, {}]
    assert await store.definition("j", "nested") is None
    assert [each.row for each in await claim(store, 9)] == [CLOSING_ROW]
    assert (await store.job("j")).ready == 0


@pytest.mark.parametrize("parks_first", [True, False])
async def test_a_nested_map_goes_first_and_wakes_its_parent_even_while_that_runs(store, parks_first):
    await new_job(store, 5)
    [parent] = await claim(store)
    first = await nested_map(store, parent, 2)
    if parks_first:
        await store.park_row(parent, ready=False)

    children = await claim(store, 2)
    for child in children:
        await store.end_row(child, b"done")
    if not parks_first:
        await store.park_row(parent, ready=False)

    assert [child.row for child in children] == [first, first + 1]
    assert [each.row for each in await claim(store, 2)] == [0, 1]


async def test_retry_reopens_failures_at_every_depth_and_nothing_else(store):
    await new_job(store, 2)
    good, parent = await claim(store, 2)
    await store.end_row(good, b"ok")
    await nested_map(store, parent, 2)
    good_child, bad_child = await claim(store, 2)
    await store.end_row(good_child, b"ok")
    await store.end_row(bad_child, b"no", "cause", b"x")
    await store.end_row(parent, b"no", "cause", b"x")
    assert not await store.retry_job("j")
    await store.end_row(*await claim(store), b"closed")

    assert await store.retry_job("j")

    [parent] = await claim(store, 9)
    assert (parent.row, await store.causes("j"), await store.outcomes("j", -1, 2)) == (1, [], [b"", b"ok", b""])
    assert (await store.open_map(parent, "nested", 2, b"definition"))[2:] == (1, 1, 0)
    assert [each.row for each in await claim(store, 9)] == [bad_child.row]


async def test_a_job_with_nothing_left_but_tool_calls_pauses_and_an_answer_wakes_the_row(store):
    await new_job(store, 2)
    asking, other = await claim(store, 2)
    for _ in range(2):
        await store.ask(asking, "tool", "call", BINARY)
    await store.park_row(asking, ready=False)
    assert (await store.job("j")).status == "running"
    await store.end_row(other, b"ok")
    job = await store.job("j")
    assert (job.status, job.reason_kind, job.tool_asks) == ("paused", "tools", 1)
    assert [tuple(ask) async for ask in store.asks("j", "tool")] == [("call", 0, BINARY)]

    assert [await store.answer("j", "tool", "call", b"result") for _ in range(2)] == [1, 0]
    await store.resume_job("j")

    assert ([each.row for each in await claim(store)], await journal(store, 0)) == ([0], {"?call": b"result"})


async def test_an_attempt_that_does_not_fit_the_budget_waits_and_then_pauses_the_job(store):
    await new_job(store, 2, budget=100)
    first, second = await claim(store, 2)
    await begin(store, first, "x", reserve=60)
    assert (await begin(store, second, "y", reserve=60)).verdict is Verdict.OVER_BUDGET
    await settle(store, first, "x", cost=40)
    assert (await begin(store, second, "y", reserve=60)).verdict is Verdict.ADMITTED
    await settle(store, second, "y", usage=None)

    assert (await begin(store, first, "z", reserve=1)).verdict is Verdict.STOPPED
    assert (await store.job("j")).reason_kind == "budget"


@pytest.mark.parametrize("freed_by", ["settling", "release", "deletion"])
async def test_a_gates_permits_are_shared_by_jobs_and_always_come_back(store, freed_by):
    await new_job(store, 1)
    await new_job(store, 1, "k")
    [holder], [waiter], gates = await claim(store), await claim(store, runner="b"), [Gate("account", 1)]
    await begin(store, holder, "x", gates=gates)
    assert (await begin(store, waiter, "y", gates=gates)).verdict is Verdict.FULL

    free = {"settling": lambda: settle(store, holder, "x"), "release": lambda: store.release_lease("a")}
    await free.get(freed_by, lambda: store.delete_job("j"))()

    assert (await begin(store, waiter, "y", gates=gates)).verdict is Verdict.ADMITTED


async def test_a_gate_paces_is_corrected_and_is_held(store):
    await new_job(store, 1)
    [held], gates = await claim(store), [Gate("tokens", 0, 1000.0)]
    await begin(store, held, "x", gates=gates)
    assert (await begin(store, held, "y", gates=gates))[:2] == (Verdict.PACED, pytest.approx(1000, abs=60))
    await store.settle_attempt(
        held, Attempt("x", 0, "m"), Bill(USAGE, 0, ""), corrections=[Correction("tokens", -500.0)]
    )
    assert (await begin(store, held, "y", gates=gates)).amount == pytest.approx(500, abs=60)
    await store.hold_gate("tokens", 2000.0)
    assert (await begin(store, held, "y", gates=gates)).amount == pytest.approx(2000, abs=60)


async def test_changed_controls_turn_an_attempt_back(store):
    await new_job(store, 1)
    [held], revision = await claim(store), (await store.job("j")).revision
    await store.configure_job("j", Terms(b"new", 5, 0.5))
    assert (await store.begin_attempt(held, Attempt("x", 0, "m"), revision)).verdict is Verdict.CHANGED


async def test_the_cache_serves_other_jobs_only_and_is_bounded_in_size_and_age(store):
    await new_job(store, 1)
    await new_job(store, 1, "k")
    for number in range(10):
        await store.put_cached("j", f"key{number}", BINARY * 4, 4000)
    [own], [other] = await claim(store), await claim(store)

    assert (await begin(store, own, "x", key="key9")).verdict is Verdict.ADMITTED
    assert (await begin(store, other, "y", key="key9"))[::2] == (Verdict.CACHED, BINARY * 4)
    assert [bool(await store.get_cached("k", f"key{number}")) for number in range(10)] == [False] * 7 + [True] * 3
    await store.expire(1e9, 0)
    assert await store.clear_cache() == 0


@pytest.mark.parametrize(("in_flight", "pauses"), [(0, True), (250, False)])
async def test_mostly_failing_rows_pause_a_job_unless_far_more_are_still_in_flight(store, in_flight, pauses):
    await new_job(store, 400, rate=0.5)
    held = await claim(store, 100 + in_flight)
    await asyncio.gather(*(begin(store, each, f"x{each.row}") for each in held[100:]))
    await asyncio.gather(*(store.end_row(each, b"no", f"cause {each.row}", b"x") for each in held[:100]))
    assert ((await store.job("j")).reason_kind == "failures") is pauses
    assert (await store.causes("j"))[0][:2] == ("other", 50)


async def test_only_finished_jobs_expire(store):
    for job in "jkl":
        await new_job(store, 1, job)
    await store.pause_job("k", "resume", "")
    await store.cancel_job("l", "")
    await store.expire(1e9, 1e9)
    assert len(await store.job_ids(0, 9)) == 3
    await store.expire(0, 1e9)
    assert await store.job_ids(0, 9) == ["k", "j"]


async def test_records_compare_and_set_page_and_go_with_their_job(store):
    await new_job(store, 1)
    assert [await store.put_record("t", "k", value, replacing=b"") for value in (b"1", b"2")] == [1, 0]
    await asyncio.gather(*(store.put_record("t", str(number), BINARY, job="j") for number in range(1200)))
    assert {key async for key, _ in store.scan_records("t", job="j")} == set(map(str, range(1200)))

    await store.delete_job("j")

    assert not await store.put_record("t", "late", b"1", job="j")
    assert [record async for record in store.scan_records("t", job="j")] == []
    assert [record async for record in store.scan_records("t")] == [("k", b"1")]


async def test_a_turn_has_one_holder(store):
    asked = [("a", 600), ("b", 600), ("a", 600), ("b", 0), ("a", 0), ("b", 600)]
    assert [await store.take_turn("duty", *each) for each in asked] == [True, False, True, False, True, True]


@pytest.mark.parametrize("seed", range(5))
async def test_the_books_balance_whatever_is_doubled_late_or_lost(store, seed):
    chance, truth, runner = random.Random(seed), {}, "a"
    await new_job(store, 6)
    held, sent = await claim(store, 6), []
    for number in range(150):
        roll = chance.random()
        if roll < 0.45 or not sent:
            usage = Usage(chance.randrange(10**6), chance.randrange(10**4))
            sent.append((chance.choice(held), f"x{number}", usage, chance.choice([UNPRICED, chance.randrange(10**13)])))
            await begin(store, *sent[-1][:2], reserve=1000)
        elif roll < 0.85:
            attempt = chance.choice(sent)
            truth[attempt[1]] = attempt
            await settle(store, *attempt)
        elif roll < 0.95:
            await settle(store, *chance.choice(sent)[:2], usage=None)
        else:
            await store.release_lease(runner)
            await store.take_lease(runner := f"runner{number}", 600, b"")
            held = await claim(store, 6, runner)
    await store.release_lease(runner)

    job, model, rows = await store.job("j"), (await store.usage_by_model("j"))["m"], await store.tallies("j", 0, 6)
    unknown, cost = len(sent) - len(truth), sum(max(each[3], 0) for each in truth.values())
    assert model.usage == sum((each[2] for each in truth.values()), NO_USAGE)
    assert (model.cost, model.attempts, model.unknown) == (cost, len(sent), unknown)
    assert model.unpriced == sum(each[3] == UNPRICED for each in truth.values())
    assert (job.spent, job.unknown, job.reserved, job.in_flight) == (cost, unknown, 1000 * unknown, 0)
    for row, tally in enumerate(rows):
        assert tally.usage == sum((each[2] for each in truth.values() if each[0].row == row), NO_USAGE)
    assert sum(tokens for _, _, tokens, _ in await store.timeline("j")) == model.usage.total_tokens
