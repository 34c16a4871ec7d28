"""What any model must do. `make test-live` asks it of yours, so the queries here are few and short."""

import json

import fanfold
from tests.harness import read_lines

QUESTION = "What is the capital of France?"
QUERY = {"maxTokens": 2000, "temperature": 0}


def run(model, texts, *arguments, expect=0, **job):
    """The job's status and its result lines."""
    site = model.site
    rows = site.write("rows.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts))
    job = site.job(**{"model": model.name, "prompt": "Answer in one sentence.", "query": QUERY, **job})
    done = site.fanfold("run", job, rows, "--out", "out.jsonl", "--json", *arguments, expect=expect).json
    if model.provider:
        assert done["consumedUsage"].items() >= model.provider.bill().usage.items()
    return done, read_lines(site.folder / "out.jsonl")


def test_a_plain_query_is_answered_and_counted(model):
    done, (line,) = run(model, [QUESTION])
    assert "Paris" in line["output"]
    assert done["consumedUsage"]["promptTokens"] > 0 < done["consumedUsage"]["completionTokens"]


def test_an_answer_follows_its_schema(model):
    properties = {"capital": {"enum": ["Paris", "Rome"]}, "isInEurope": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    _, (line,) = run(model, [QUESTION], output={"schema": schema})
    assert (line["data"]["capital"], type(line["data"]["isInEurope"])) == ("Paris", bool)


async def test_a_tool_is_called_and_its_result_is_used(model):
    @fanfold.tool
    def stock(item: str):
        """Count the units of an item that are in stock."""
        return 7319

    prompt = "How many units of the item 'fan' are in stock? Use the tool, then give the number in digits."
    result = await fanfold.tool_agent_process(model.name, prompt, tools=[stock], query=QUERY)
    assert result.metadata["toolCallLog"][0]["name"] == "stock"
    assert "7319" in result.output.replace(",", "")


async def test_a_stream_adds_up_to_its_answer_and_is_counted(model):
    stream = fanfold.stream_query(model.name, f"Answer in one sentence. {QUESTION}", query=QUERY)
    pieces = [piece async for piece in stream]
    assert "Paris" in stream.result.output == "".join(pieces)
    assert stream.result.consumed_usage.completion_tokens > 0


def test_a_prompt_past_the_context_fails_its_own_row_and_says_why(model):
    done, lines = run(model, ["word " * model.too_many_words, QUESTION], expect=3)
    (error,) = done["errors"]
    assert error["kind"] in ("context-length", "too-large"), error
    assert "Paris" in lines[1]["output"]


def test_more_calls_than_slots_are_all_answered(model):
    done, lines = run(model, [f"{QUESTION} (Question {number}.)" for number in range(12)], "--concurrency", 12)
    assert (done["rows"]["ok"], done["unknownAttempts"]) == (12, 0)
    assert all(line["output"].strip() for line in lines)
