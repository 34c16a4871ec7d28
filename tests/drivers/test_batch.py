import asyncio
import json
import time

import pytest

from fanfold.core.errors import DriverError
from fanfold.core.usage import NO_USAGE
from fanfold.drivers.batch import Found
from fanfold.drivers.echo import EchoDriver
from fanfold.drivers.openai import OpenAIDriver
from tests.drivers.support import request_of


@pytest.fixture(params=["openai/test", "responses/test", "anthropic/test"])
def driver(request, reach):
    return reach(request.param, batch=True)


def requests_of(count, prefix="r", **options):
    return {f"{prefix}{n}": request_of(f"Row <<{prefix}{n}>> \u2028", **options) for n in range(count)}


async def submit(driver, requests, tag="tag", **options):
    return await driver.batches.submit([(name, driver.encode(one)) for name, one in requests.items()], tag, **options)


async def results(driver, batch_id, requests):
    return {name: result async for name, result in driver.batches.results(batch_id, requests.__getitem__)}


@pytest.fixture(autouse=True)
def batches_wait(loopback):
    loopback.configure(batch_delay=None)


async def test_every_request_ends_under_its_own_id_and_the_usage_is_the_bill(driver, loopback):
    loopback.configure(
        batch_faults={"failed": 0.2, "expired": 0.2}, rules=[{"contains": "<<r", "fault": "bad_request", "times": 2}]
    )
    requests = requests_of(60, schema={"type": "array", "items": {"type": "string"}})
    batch_id = await submit(driver, requests)
    assert not (await driver.batches.poll(batch_id)).ended
    loopback.finish_batches()
    state, ended = await driver.batches.poll(batch_id), await results(driver, batch_id, requests)
    replies = {name: result for name, result in ended.items() if not isinstance(result, DriverError)}
    errors = {(ended[name].fault, ended[name].kind, ended[name].unknown) for name in ended.keys() - replies.keys()}
    assert ended.keys() == requests.keys()
    assert (state.ended, state.total, state.succeeded, state.failed) == (True, 60, len(replies), 60 - len(replies))
    assert all(json.loads(reply.content) == [f"<<{name}>>"] for name, reply in replies.items())
    assert errors == {
        ("transient", "expired", False),
        ("transient", "server-error", False),
        ("permanent", "rejected", False),
    }
    assert sum((reply.usage for reply in replies.values()), NO_USAGE).to_json() == loopback.bill().usage


async def test_a_batch_whose_id_was_lost_is_found_among_others(driver, loopback):
    began, requests = time.time(), requests_of(2)
    loopback.hold_batch_creation()
    submitting = asyncio.create_task(submit(driver, requests, "mine"))
    await asyncio.to_thread(loopback.wait_for, batches=1)
    submitting.cancel()
    loopback.release_batch_creation()
    running = await driver.batches.find("mine", requests, began)
    assert running.confirmed == (driver.protocol != "anthropic")
    assert await driver.batches.find("mine", requests, began, known=[running.id]) is None
    await submit(driver, requests_of(2, "other"))
    await asyncio.gather(*(submit(driver, requests_of(1, f"o{n}-")) for n in range(101)))
    loopback.finish_batches()
    assert await driver.batches.find("mine", requests, began) == Found(running.id, confirmed=True)
    assert await driver.batches.find("never sent", requests_of(2, "never"), began) is None


async def test_a_cancelled_batch_ends_and_may_be_cancelled_again(driver):
    requests = requests_of(3)
    batch_id = await submit(driver, requests)
    await driver.batches.cancel(batch_id)
    await driver.batches.cancel(batch_id)
    assert (await driver.batches.poll(batch_id)).ended
    assert [error.kind for error in (await results(driver, batch_id, requests)).values()] == ["cancelled"] * 3


async def test_no_credit_and_a_lost_batch_pause_the_job(driver, loopback):
    loopback.configure(credit=0)
    with pytest.raises(DriverError) as refused:
        await submit(driver, requests_of(1))
    with pytest.raises(DriverError) as lost:
        await driver.batches.poll("gone")
    assert (refused.value.fault, refused.value.kind) == ("account", "credit")
    assert (lost.value.fault, lost.value.kind) == ("account", "batch-missing")


async def test_a_batch_that_fails_whole_says_why(openai, loopback):
    loopback.configure(batch_limit=1)
    state = await openai.batches.poll(await submit(openai, requests_of(2)))
    assert (state.ended, state.error.fault) == (True, "permanent")
    assert "Request limit exceeded" in str(state.error)


@pytest.mark.parametrize("at_creation", [False, True])
async def test_a_full_queue_is_waited_for_and_nothing_is_left_behind(driver, loopback, at_creation):
    loopback.configure(batch_queue=3, batch_queue_refuses=at_creation)
    created = [await submit(driver, requests_of(2))]
    try:
        created.append(await submit(driver, requests_of(2, "more")))
        error = (await driver.batches.poll(created[1])).error
    except DriverError as refused:
        error = refused
    assert (error.fault, error.kind) == ("rate-limit", "queue-full")
    loopback.finish_batches()
    assert len(await results(driver, created[0], requests_of(2))) == 2
    assert loopback.kept()
    for batch_id in created * 2:
        await driver.batches.clean_up(batch_id)
    assert loopback.kept() == []


async def test_a_silent_or_senseless_batch_api_is_a_transient_error(stub):
    stub.answer([])
    with pytest.raises(DriverError, match="protocol"):
        await OpenAIDriver("m", base_url=stub.url).batches.poll("b")
    stub.send(b"")
    with pytest.raises(DriverError, match="silent"):
        await OpenAIDriver("m", base_url=stub.url, settings={"timeout": 0.05}).batches.poll("b")


async def test_embeddings_can_be_batched(openai, loopback):
    requests = {"e": request_of([], embed=["a", "b"])}
    batch_id = await submit(openai, requests)
    loopback.finish_batches()
    assert len((await results(openai, batch_id, requests))["e"].raw["data"]) == 2


async def test_other_providers_have_batches_only_if_told(stub):
    assert EchoDriver().batches is OpenAIDriver("m", base_url=stub.url, provider="own").batches is None
    assert OpenAIDriver("m", base_url=stub.url, provider="own", settings={"batch": True}).batches
