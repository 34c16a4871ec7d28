"""The cheap model's answer in a cascade, with how sure of it the model is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from fanfold.core.values import to_json_value
from fanfold.engine.run.context import Run
from fanfold.prompts.elements import as_text
from fanfold.prompts.render import render_messages
from fanfold.prompts.structured import expect
from fanfold.steps.confidence import Choices, chosen, confidence_of
from fanfold.steps.pack import OneTry, followed_by, object_of
from fanfold.steps.pooling import Result
from fanfold.workflows.setup import Setup, output_of

_ALTERNATIVES = 5
"""The most that every provider with log probabilities gives."""
_OWN_WORD = (
    "Reply with one JSON object. Its `answer` is your answer, which must match this JSON Schema: {schema} "
    "Its `confidence` is the chance, from 0 to 100, that this answer is right."
)
_TOKENS_FOR_OWN_WORD = 20


class Draft(NamedTuple):
    result: Result
    confidence: float | None
    """None if log probabilities were asked for, and did not come."""


async def ask_for_draft(
    run: Run, setup: Setup[Any], context: Mapping[str, Any], model: str, choices: Choices, *, by_logprobs: bool
) -> Draft:
    """Raises RowError. An invalid reply is not corrected, since a better model is at hand."""
    expected = setup.expectation(setup.prompt().fixed_schema)
    assert expected is not None
    confidence: float | None
    if by_logprobs:
        messages = render_messages(setup.compile(setup.prompt(), context))
        options, returns = {"logprobs": _ALTERNATIVES}, OneTry(expected.schema, expected.parse)
        answer = await run.query(messages, name="draft", model=model, options=options, returns=returns)
        data, text = answer.data, answer.content
        confidence = confidence_of(answer.reply.logprobs or (), choices, chosen(choices, to_json_value(data)))
    else:
        messages = render_messages(setup.compile(setup.prompt(leave_out=("schema",)), context))
        schema = object_of(["answer"], expected.schema, confidence={"type": "integer", "minimum": 0, "maximum": 100})
        whole = expect(schema)

        def read(reply: str) -> tuple[Any, Any]:
            value = whole.parse(reply)
            return value, expected.check(value["answer"])

        cap = setup.origin and setup.origin[0].get("query", {}).get("maxTokens")
        answer = await run.query(
            followed_by(messages, _OWN_WORD.format(schema=as_text(expected.schema))),
            name="draft",
            model=model,
            options={"maxTokens": cap + _TOKENS_FOR_OWN_WORD} if cap else None,
            returns=OneTry(schema, read),
        )
        value, data = answer.data
        text, confidence = orjson.dumps(value["answer"]).decode(), value["confidence"] / 100
    return Draft({"output": output_of(text, data), "data": data, "model": answer.model}, confidence)
