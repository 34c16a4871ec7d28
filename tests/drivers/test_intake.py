import asyncio

import fanfold
from fanfold.drivers import intake
from fanfold.drivers.intake import Intake
from tests.harness import MODEL

MEGABYTE = 2**20


async def test_past_the_bound_only_the_oldest_reply_is_read_and_small_ones_never_wait():
    shared, first, second = Intake(), object(), object()
    await shared.hold(first, 20 * MEGABYTE)
    waiting = asyncio.create_task(shared.hold(second, 20 * MEGABYTE))
    await asyncio.sleep(0)

    await shared.hold(first, 100 * MEGABYTE)
    await shared.hold(object(), MEGABYTE)
    assert not waiting.done()
    shared.free(first)
    await waiting


def test_large_replies_that_arrive_together_take_turns_and_all_end(embedded, provider, monkeypatch):
    monkeypatch.setattr(intake, "MOST_BYTES", 2 * MEGABYTE)
    whole, most_whole, hold, free = set(), [], Intake.hold, Intake.free

    async def hold_and_count(self, call, size):
        await hold(self, call, size)
        if size > 3 * MEGABYTE:
            whole.add(id(call))
            most_whole.append(len(whole))

    monkeypatch.setattr(Intake, "hold", hold_and_count)
    monkeypatch.setattr(Intake, "free", lambda self, call: (whole.discard(id(call)), free(self, call)))
    provider.configure(rules=[{"text": "a" * 4 * MEGABYTE}], usage={"input": 1, "output": 1}, delay=0.2)

    with fanfold.Client() as client:
        job = client.submit({"model": MODEL, "prompt": "Write."}, [{"text": f"row {number}"} for number in range(5)])
        assert job.wait().rows.ok == 5
        assert {len(each.output) for each in job.results()} == {4 * MEGABYTE}
    assert max(most_whole) == 1
