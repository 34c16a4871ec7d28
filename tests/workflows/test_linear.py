import asyncio
import copy
import json

import pytest
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from fanfold.core.errors import DriverError, InputError, WorkflowExecutionError
from fanfold.core.usage import Usage, estimate_tokens
from fanfold.drivers.scripted import ScriptedDriver
from fanfold.prompts import builtin
from fanfold.prompts.modules import merge
from fanfold.workflows.process import (
    concat_process,
    default_process,
    default_process_sync,
    dialogue_process,
    stream_process,
    summarize_process,
)
from tests.jobs.running import marks

BILLED = Usage(10, 2, 4, 3, 1)
CHUNKS = [f"@{number}" for number in range(7)]
HISTORY = [{"role": "user", "content": "@1"}, {"role": "assistant", "content": "@2"}, {"role": "user", "content": "@3"}]
IMAGE = {"type": "image", "url": "https://example.com/a.png"}

CALLS = {
    "default": (default_process, {}, {}, 1),
    "concat": (concat_process, {"chunks": CHUNKS}, {}, 7),
    "concat in turn": (concat_process, {"chunks": CHUNKS}, {"parallel": False, "batch_size": 2}, 4),
    "concat and combine": (concat_process, {"chunks": CHUNKS}, {"combine": "Merge."}, 8),
    "stream": (stream_process, {"chunks": CHUNKS}, {"max_chunk": 2}, 4),
    "summarize": (summarize_process, {"chunks": CHUNKS}, {"target_tokens": 50}, 6),
    "dialogue": (dialogue_process, {"messages": HISTORY}, {"two_pass": True, "maintain_state": True}, 3),
}
each_workflow = pytest.mark.parametrize(("process", "context", "options", "queries"), CALLS.values(), ids=CALLS)


def model(faults=None):
    """Repeats its prompt's marks, except for the requests, counted from 0, that have another response in `faults`."""

    def script(prompt, options):
        response = (faults or {}).get(len(driver.requests) - 1, {"content": marks(prompt)})
        return response if isinstance(response, DriverError) else {"usage": BILLED, **response}

    driver = ScriptedDriver(script)
    return driver


def prompts(driver):
    return [request.text for request in driver.requests]


def times(count):
    return sum([BILLED] * count, Usage())


CUT_OFF = {"content": "half", "finishReason": "length"}


@each_workflow
async def test_a_failure_at_any_query_keeps_its_usage_and_continues_without_skipping_or_paying_twice(
    process, context, options, queries
):
    whole = await process(model(), "Go.", context, **options)
    assert (whole.consumed_usage, whole.response_usage) == (times(queries), BILLED)
    for failing in range(queries):
        first, second = model({failing: CUT_OFF}), model()
        with pytest.raises(WorkflowExecutionError) as raised:
            await process(first, "Go.", context, **options)
        assert raised.value.consumed_usage == times(len(first.requests))
        assert raised.value.finish_reason == "length"

        result = await process(second, "Go.", json.loads(json.dumps(raised.value.context)), **options)
        assert (result.output, result.context) == (whole.output, whole.context)
        assert len(first.requests) + len(second.requests) == queries + 1
        assert result.consumed_usage == times(queries + 1)


@pytest.mark.parametrize(
    ("call", "failing", "phase", "where", "partial"),
    [
        ("default", 0, "query", "", "half"),
        ("concat", 2, "parallel-process", "chunk 3 of 7", "@0\n@1\n@3\n@4\n@5\n@6"),
        ("concat in turn", 1, "sequential-process", "chunks 3-4 of 7", "@0 @1"),
        ("concat and combine", 7, "combine", "combine", "\n".join(CHUNKS)),
        ("stream", 1, "stream-iteration", "chunks 3-4 of 7", "@0 @1"),
        ("summarize", 1, "analysis", "chunks 4-6 of 7", "@0 @1 @2"),
        ("dialogue", 1, "secondPass", "", "@1 @2 @3"),
    ],
)
async def test_a_failure_carries_its_phase_place_and_partial_result(call, failing, phase, where, partial):
    process, context, options, _ = CALLS[call]
    with pytest.raises(WorkflowExecutionError) as raised:
        await process(model({failing: CUT_OFF}), "Go.", context, **options)
    assert (raised.value.phase, raised.value.where, raised.value.partial_result) == (phase, where, partial)


@each_workflow
@pytest.mark.parametrize(
    "bad", [CUT_OFF, {"content": "no", "finishReason": "refusal"}, {"content": "x", "finishReason": "error"}, {}]
)
async def test_a_cut_off_refused_broken_or_empty_reply_is_never_success(process, context, options, queries, bad):
    with pytest.raises(WorkflowExecutionError):
        await process(model({queries - 1: bad}), "Go.", context, attempts=1, **options)


async def test_a_transient_error_is_tried_again_and_logged_and_a_permanent_one_is_not():
    result = await default_process(model({0: DriverError("Busy.", retry_after=0)}), "@1")
    assert (result.output, [entry["message"] for entry in result.errors]) == ("@1", ["Busy."])
    driver = model({0: DriverError("Bad.", fault="permanent")})
    with pytest.raises(WorkflowExecutionError, match="Bad") as raised:
        await default_process(driver, "@1")
    assert (len(driver.requests), raised.value.log_entries[0]["message"]) == (1, "Bad.")


async def test_runs_at_the_same_time_keep_their_own_logs():
    calls = [default_process(model({0: DriverError(name, retry_after=0)}), "Go.") for name in "abc"]
    assert [[entry["message"] for entry in each.log_entries] for each in await asyncio.gather(*calls)] == [
        ["a"],
        ["b"],
        ["c"],
    ]


@each_workflow
async def test_the_callers_context_and_module_are_never_changed(process, context, options, queries):
    module, context = {"objective": ["Go."]}, {**copy.deepcopy(context), "own": [1], "results": []}
    before = copy.deepcopy((module, context))
    result = await process(model(), module, context, **options)
    assert (module, context) == before
    assert result.context["own"] == [1]


@each_workflow
async def test_query_options_reach_every_query(process, context, options, queries):
    driver = model()
    await process(driver, "Go.", context, query={"temperature": 0.5}, **options)
    assert [request.options for request in driver.requests] == [{"temperature": 0.5}] * queries


@each_workflow
async def test_the_module_sees_the_callers_own_fields(process, context, options, queries):
    driver = model()
    module = {"objective": "In ${:language}.", "guidelines": [lambda context: context["tone"]]}
    await process(driver, module, {**context, "language": "Welsh", "tone": "Dry."}, **options)
    assert any("In Welsh." in prompt and "Dry." in prompt for prompt in prompts(driver))


class Word(BaseModel):
    word: str


@each_workflow
async def test_structured_output_is_sent_checked_and_returned(process, context, options, queries):
    driver = ScriptedDriver(lambda prompt, _: '{"word": "yes"}')
    result = await process(driver, "Go.", context, returns=Word, **options)
    is_a_list = process is concat_process and "combine" not in options
    assert result.data == ([Word(word="yes")] * queries if is_a_list else Word(word="yes"))
    assert Word.model_json_schema() in [request.schema for request in driver.requests]
    with pytest.raises(WorkflowExecutionError, match="word"):
        await process(ScriptedDriver(lambda *_: '{"word": null}'), "Go.", context, returns=Word, attempts=1, **options)


async def test_an_invalid_reply_is_asked_for_again_with_its_error_and_is_counted():
    driver = model({0: {"content": '{"word": 5}'}, 1: {"content": '{"word": "five"}'}})
    result = await default_process(driver, {"request": "Go.", "schema": Word})
    assert (result.data, result.consumed_usage) == (Word(word="five"), times(2))
    assert "word: Input should be a valid string" in prompts(driver)[1]


async def test_parallel_concat_is_bounded_and_joins_in_input_order():
    running, most = set(), []

    async def script(prompt, options):
        running.add(prompt)
        most.append(len(running))
        await asyncio.sleep(0.01 if "@0" in prompt else 0)
        running.remove(prompt)
        return marks(prompt)

    result = await concat_process(ScriptedDriver(script), "Go.", {"chunks": CHUNKS}, concurrency=3, separator="|")
    assert result.output == "|".join(CHUNKS)
    assert 1 < max(most) <= 3


async def test_batches_are_parallel_too_and_chunks_keep_their_numbers():
    driver = model()
    result = await concat_process(driver, "Go.", {"chunks": CHUNKS}, batch_size=3)
    assert result.metadata == {"chunksProcessed": 7, "resultsCount": 3, "parallel": True}
    assert 'part="4 of 7"' in prompts(driver)[1]


async def test_concat_in_turn_shows_the_earlier_results_to_the_module():
    module = {"state": [lambda context: f"{context['processedCount']} done: {len(context['results'])} results"]}
    driver = model()
    await concat_process(driver, module, {"chunks": CHUNKS}, batch_size=3, parallel=False)
    assert "6 done: 2 results" in prompts(driver)[2]


async def test_concat_goes_on_from_a_finished_calls_context_when_chunks_are_added():
    done = await concat_process(model(), "Go.", {"chunks": CHUNKS[:5]})
    driver = model()
    result = await concat_process(driver, "Go.", {**done.context, "chunks": CHUNKS})
    assert (result.output.split(), len(driver.requests)) == (CHUNKS, 2)


@pytest.mark.parametrize("process", [stream_process, summarize_process])
@pytest.mark.parametrize("stated", [True, False])
async def test_no_prompt_of_a_fold_passes_its_limits(process, stated):
    chunks = [{"content": f"@{n} {'x' * 396}", **({"usage": 100} if stated else {})} for n in range(20)]
    driver = ScriptedDriver(lambda prompt, _: "state " * 100)
    await process(driver, "rule " * 100, {"chunks": chunks}, token_limit=800, max_chunk=9, target_tokens=500)
    assert max(map(estimate_tokens, prompts(driver))) <= 800
    assert 1 < max(prompt.count("</chunk>") for prompt in prompts(driver)) <= 9


async def test_a_fold_takes_no_more_chunks_than_allowed_but_always_one():
    for options, counts in (({"max_chunk": 3}, [3, 3, 1]), ({"token_limit": 1}, [1] * 7)):
        driver = model()
        await stream_process(driver, "Go.", {"chunks": CHUNKS}, **options)
        assert [prompt.count("</chunk>") for prompt in prompts(driver)] == counts


async def test_a_fold_goes_on_from_a_given_state_and_range():
    context = {"chunks": CHUNKS, "state": {"content": "@99"}, "range": {"start": 0, "end": 5}}
    result = await stream_process(model(), "Go.", context)
    assert result.context == {"chunks": CHUNKS, "state": {"content": "@5 @6 @99", "usage": 1}}


async def test_a_fold_flags_its_steps_and_demands_cuts_near_its_target():
    driver = ScriptedDriver(["short", "long " * 40, "end"])
    await stream_process(driver, "Go.", {"chunks": CHUNKS}, max_chunk=3, target_tokens=50)
    flags = [("first step" in each, "cut it hard" in each, "last step" in each) for each in prompts(driver)]
    assert flags == [(True, False, False), (False, False, False), (False, True, True)]


async def test_summarize_analyses_without_the_users_module_and_is_then_guided_by_the_report():
    driver = ScriptedDriver(["REPORT", "summary"])
    result = await summarize_process(driver, "MINE", {"chunks": ["@1"]}, target_tokens=50)
    assert [("MINE" in each, "REPORT" in each, "@1" in each) for each in prompts(driver)] == [
        (False, False, True),
        (True, True, True),
    ]
    assert (result.output, result.context["analysisReport"]) == ("summary", "REPORT")


async def test_a_supplied_analysis_is_shown_and_not_made_again():
    driver = model()
    await summarize_process(driver, "", {"chunks": ["@1"], "analysisReport": "REPORT"}, target_tokens=50)
    assert ["REPORT" in prompt for prompt in prompts(driver)] == [True]


@pytest.mark.parametrize("call", ["concat", "stream", "summarize"])
async def test_a_chunks_attachments_reach_the_model(call):
    process, _, options, _ = CALLS[call]
    driver = model()
    await process(driver, "Go.", {"chunks": [{"content": [{"type": "text", "text": "@1"}, IMAGE]}]}, **options)
    assert all(IMAGE in request.messages[-1]["content"] for request in driver.requests)


@pytest.mark.parametrize(
    "module", ["", "Be kind.", builtin.dialogue_base, {"messages": [lambda context: context["messages"]]}]
)
async def test_dialogue_shows_the_history_once_whatever_the_module_shows(module):
    driver = model()
    result = await dialogue_process(driver, module, {"messages": HISTORY})
    assert driver.requests[0].messages[1:] == HISTORY
    assert result.context["messages"] == [*HISTORY, {"role": "assistant", "content": "@1 @2 @3"}]


async def test_a_built_in_module_that_the_user_merged_too_is_not_sent_twice():
    plain, merged = model(), model()
    await stream_process(plain, "Go.", {"chunks": CHUNKS, "state": "S"})
    await stream_process(merged, merge(builtin.stream_processing, "Go."), {"chunks": CHUNKS, "state": "S"})
    assert prompts(merged) == prompts(plain)


async def test_dialogue_shows_its_window_materials_notes_and_state_and_updates_the_state():
    driver = ScriptedDriver(["NOTES", "answer", "NEW"])
    context = {
        "messages": HISTORY,
        "range": {"start": 2},
        "state": "OLD",
        "materials": [{"id": "m", "content": "FACT"}],
    }
    result = await dialogue_process(driver, "Be kind.", context, two_pass=True, maintain_state=True)
    assert all(word in prompts(driver)[1] for word in ("NOTES", "OLD", "FACT"))
    assert [marks(prompt) for prompt in prompts(driver)] == ["@3"] * 3
    assert (result.output, result.context["state"]["content"], len(result.context["messages"])) == ("answer", "NEW", 4)


async def test_default_returns_tool_calls_and_the_other_workflows_refuse_them():
    calling = ScriptedDriver(lambda *_: {"toolCalls": [{"name": "look"}]})
    result = await default_process(calling, "Go.", query={"tools": [{"name": "look"}]})
    assert (result.finish_reason, result.metadata["toolCalls"][0]["name"]) == ("tool_calls", "look")
    with pytest.raises(WorkflowExecutionError, match="called a tool"):
        await stream_process(calling, "Go.", {"chunks": CHUNKS})


@pytest.mark.parametrize(
    ("process", "context", "options", "message"),
    [
        (concat_process, {"chunks": CHUNKS}, {"batch_size": 0}, "greater than 0"),
        (concat_process, {"chunks": CHUNKS}, {"seperator": ""}, "Did you mean 'separator'"),
        (concat_process, {"chunks": []}, {}, "at least one chunk"),
        (stream_process, {"chunks": "text"}, {}, "must be a list"),
        (summarize_process, {"chunks": CHUNKS}, {}, "target_tokens"),
        (default_process, {}, {"query": {"max_tokens": 1}}, "Did you mean 'maxTokens'"),
        (default_process, {}, {"returns": {"type": "text"}}, "JSON Schema"),
        (default_process, [], {}, "must be a mapping"),
        (default_process, {}, {"options": [1]}, "must be a mapping"),
        (default_process, {}, {"max_tokens": 1}, "under `query`, as maxTokens"),
        (default_process, {}, {"queryOptions": {}}, "go under `query`"),
        (concat_process, {"chunks": CHUNKS, "processedCount": 8}, {}, "from 0 to 7"),
        (concat_process, {"chunks": CHUNKS, "processedCount": -1}, {}, "from 0 to 7"),
        (concat_process, {"chunks": CHUNKS, "processedCount": 1, "results": "done"}, {}, "list of texts"),
        (stream_process, {"chunks": CHUNKS, "range": {"end": 7}}, {}, "leave a chunk"),
        (stream_process, {"chunks": CHUNKS, "range": [0, 2]}, {}, "whole numbers"),
        (dialogue_process, {"mesages": HISTORY}, {}, "needs `messages`"),
        (dialogue_process, {"messages": HISTORY, "range": {"start": 3}}, {}, "needs `messages`"),
        (dialogue_process, {"messages": "Hi."}, {}, "must be a list"),
        (dialogue_process, {"messages": ["Hi."]}, {}, "item 1: a message's `role`"),
        (dialogue_process, {"messages": HISTORY, "materials": ["fact"]}, {}, "`materials`, item 1"),
        (default_process, {"journal": "?"}, {}, "journal is damaged"),
    ],
)
async def test_a_bad_call_is_refused_before_anything_is_sent(process, context, options, message):
    driver = model()
    with pytest.raises(InputError, match=message):
        await process(driver, "Go.", context, **options)
    assert driver.requests == []


async def test_a_driver_may_be_a_name_or_a_set_and_usage_is_given_by_model():
    result = await default_process({"default": "echo", "plan": model()}, "Hello.")
    assert (result.output, list(result.usage_by_model)) == ("Hello.", ["echo"])


async def test_the_blocking_form_works_where_a_loop_is_running_as_in_a_notebook():
    assert default_process_sync("echo", "Hello.").output == "Hello."


@each_workflow
async def test_options_may_be_a_mapping_spelt_as_in_a_job_file(process, context, options, queries):
    by_keyword, by_mapping = model(), model()
    await process(by_keyword, "Go.", context, **options)
    await process(by_mapping, "Go.", context, {to_camel(name): value for name, value in options.items()})
    assert prompts(by_mapping) == prompts(by_keyword)


@each_workflow
async def test_a_label_is_output_without_its_quotes(process, context, options, queries):
    result = await process(ScriptedDriver(lambda *_: '"yes"'), "Go.", context, returns={"enum": ["yes"]}, **options)
    assert set(result.output.split()) == {"yes"}


async def test_a_function_may_give_each_chunk_its_own_schema():
    module = {"schema": [lambda context: {"type": "json", "content": {"const": context["processedCount"]}}]}
    result = await concat_process(ScriptedDriver(lambda prompt, _: marks(prompt)[1:]), module, {"chunks": CHUNKS})
    assert result.data == list(range(7))


async def test_a_supplied_preparation_note_guides_the_summary():
    driver, context = model(), {"chunks": ["@1"], "preparationNote": {"content": "NOTE"}}
    await summarize_process(driver, "", context, target_tokens=50)
    assert [prompt.count("NOTE") for prompt in prompts(driver)] == [0, 1]
