import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

IDS = [f"row-{number}" for number in range(30)]
LOSSES = {"batch_delay": None, "batch_faults": {"failed": 0.2, "expired": 0.2}}


def submit_to_openai(gpt, ids=IDS, **options):
    line = {"method": "POST", "url": "/v1/chat/completions"}
    lines = "\n".join(json.dumps({**line, "custom_id": name, "body": gpt.body(f"<<{name}>>")}) for name in ids)
    file = gpt.client.files.create(file=("rows.jsonl", lines.encode()), purpose="batch")
    return gpt.client.batches.create(input_file_id=file.id, endpoint=line["url"], completion_window="24h", **options)


def submit_to_anthropic(claude, ids=IDS):
    return claude.api.batches.create(requests=[{"custom_id": one, "params": claude.body(f"<<{one}>>")} for one in ids])


def lines_of(gpt, file_id):
    return [json.loads(line) for line in gpt.client.files.content(file_id).text.splitlines()]


def test_an_openai_batch_returns_shuffled_failed_and_expired_lines(provider, gpt):
    provider.configure(**LOSSES)
    batch = submit_to_openai(gpt)
    assert gpt.client.batches.retrieve(batch.id).status == "in_progress"
    provider.finish_batches()
    batch = gpt.client.batches.retrieve(batch.id)
    good, bad = lines_of(gpt, batch.output_file_id), lines_of(gpt, batch.error_file_id)
    assert (batch.status, batch.request_counts.completed) == ("expired", len(good))
    order = [line["custom_id"] for line in good]
    assert order != sorted(order, key=IDS.index)
    assert sorted(order + [line["custom_id"] for line in bad], key=IDS.index) == IDS
    causes = {line["error"]["code"] if line["error"] else line["response"]["body"]["error"]["type"] for line in bad}
    assert causes == {"batch_expired", "server_error"}
    replies = [gpt.sdk.types.chat.ChatCompletion.model_validate(line["response"]["body"]) for line in good]
    assert [reply.choices[0].message.content for reply in replies] == [f"<<{name}>>" for name in order]
    bill = provider.bill()
    assert bill.total_tokens == bill.batch.total_tokens == sum(reply.usage.total_tokens for reply in replies)
    assert bill.requests == 0


def test_an_anthropic_batch_returns_shuffled_failed_and_expired_lines(provider, claude):
    provider.configure(**LOSSES)
    batch = submit_to_anthropic(claude)
    assert claude.api.batches.retrieve(batch.id).request_counts.processing == len(IDS)
    provider.finish_batches()
    results = {line.custom_id: line.result for line in claude.api.batches.results(batch.id)}
    assert list(results) != sorted(results, key=IDS.index) == IDS
    kinds = Counter(result.type for result in results.values())
    assert set(kinds) == {"succeeded", "errored", "expired"}
    assert claude.api.batches.retrieve(batch.id).request_counts.to_dict() == {"processing": 0, "canceled": 0, **kinds}
    replies = {name: result.message for name, result in results.items() if result.type == "succeeded"}
    assert all(reply.content[0].text == f"<<{name}>>" for name, reply in replies.items())
    assert provider.bill().batch.prompt_tokens == sum(reply.usage.input_tokens for reply in replies.values())


def test_a_cancelled_batch_is_not_billed(provider, gpt, claude):
    provider.configure(batch_delay=None)
    first, second = submit_to_openai(gpt), submit_to_anthropic(claude)
    assert gpt.client.batches.cancel(first.id).status == "cancelling"
    assert claude.api.batches.cancel(second.id).processing_status == "canceling"
    provider.finish_batches()
    assert gpt.client.batches.retrieve(first.id).status == "cancelled"
    assert {line.result.type for line in claude.api.batches.results(second.id)} == {"canceled"}
    assert [batch["state"] for batch in provider.batches()] == ["cancelled", "cancelled"]
    assert provider.bill().total_tokens == 0


def test_bad_ids_fail_the_whole_batch(provider, gpt, claude):
    batch = gpt.client.batches.retrieve(submit_to_openai(gpt, ["a", "a"]).id)
    assert (batch.status, [error.code for error in batch.errors.data]) == ("failed", ["duplicate_custom_id"])
    with pytest.raises(anthropic.BadRequestError, match="custom_id"):
        submit_to_anthropic(claude, ["a/b"])
    assert provider.bill().billed == 0


def test_batches_are_listed_newest_first_across_pages(provider, gpt, claude):
    made = [(submit_to_openai(gpt, ["a"]).id, submit_to_anthropic(claude, ["a"]).id) for _ in range(3)]
    listed = zip(gpt.client.batches.list(limit=2), claude.api.batches.list(limit=2), strict=True)
    assert [(first.id, second.id) for first, second in listed] == made[::-1]
    assert provider.wait_for(billed=6).paid_repeats == 4


def test_a_batch_exists_before_its_creator_hears_of_it(provider, gpt):
    provider.hold_batch_creation()
    with ThreadPoolExecutor(1) as pool:
        creation = pool.submit(submit_to_openai, gpt, metadata={"intent": "7"})
        provider.wait_for(batches=1)
        (listed,) = gpt.client.batches.list()
        assert (listed.metadata, creation.done()) == ({"intent": "7"}, False)
        provider.release_batch_creation()
    assert creation.result().id == listed.id
