"""Running a job's real workflow on stand-in replies, to see what it would send. Nothing leaves the process."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fanfold.core import codec
from fanfold.core.messages import Reply, Request
from fanfold.core.options import Controls
from fanfold.core.settings import Settings
from fanfold.core.usage import NO_USAGE
from fanfold.drivers.base import Call, FreeDriver
from fanfold.drivers.echo import embed_words
from fanfold.engine.host.plan import EMBEDDED_CONCURRENCY, Plan
from fanfold.engine.run.embedded import run_embedded
from fanfold.engine.run.runner import WorkflowRunner
from fanfold.store.sqlite import SqliteStore
from fanfold.store.types import Terms

USUAL_REPLY_TOKENS = 200
# A loop that ends on what the model says would never end on stand-in replies.
_MOST_QUERIES = 50_000
_JOB = "rehearsal"


class Sent(NamedTuple):
    model: str
    request: Request
    step: str = ""


class Rehearsal(NamedTuple):
    sent: list[Sent]
    cut_short: int
    """Rows that failed, or came to a step or tool that cannot be rehearsed."""
    first_error: str


class _StandIn(FreeDriver):
    def __init__(self, name: str, sent: list[Sent]) -> None:
        self.name = name
        self._sent = sent

    async def send(self, call: Call) -> Reply:
        request = call.request
        if len(self._sent) == _MOST_QUERIES:
            return Reply(finish_reason="length", usage=NO_USAGE)
        self._sent.append(Sent(self.name, request, call.step))
        if request.embed is not None:
            return embed_words(request.embed)
        tokens = min(request.options.get("maxTokens") or USUAL_REPLY_TOKENS, USUAL_REPLY_TOKENS)
        text = ("[an earlier reply] " * tokens)[: 4 * tokens]
        return Reply(
            json.dumps(_example(request.schema, request.schema, 0)) if request.schema else text, usage=NO_USAGE
        )


def _example(schema: Any, root: Mapping[str, Any], depth: int) -> Any:
    """A value that meets the common parts of a JSON Schema."""
    if not isinstance(schema, Mapping) or depth > 8:
        return None
    if isinstance(reference := schema.get("$ref"), str):
        return _example(root.get("$defs", {}).get(reference.rpartition("/")[2]), root, depth + 1)
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _example(choices[0], root, depth + 1)
    kind = schema.get("type", "object" if "properties" in schema else "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {name: _example(part, root, depth + 1) for name, part in schema.get("properties", {}).items()}
    if kind == "array":
        return [_example(schema.get("items", {}), root, depth + 1)] * schema.get("minItems", 1)
    text = "an earlier reply".ljust(schema.get("minLength", 0))[: schema.get("maxLength")]
    number = schema.get("minimum", min(1, schema.get("maximum", 1)))
    return {"string": text, "number": number, "integer": number, "boolean": True}.get(kind)


def for_one_row(plan: Plan) -> Plan:
    """Without the `reduce` of a one-step job, which is no part of a row."""
    return dataclasses.replace(plan, shared={key: value for key, value in plan.shared.items() if key != "reduce"})


async def rehearse(
    plan: Plan, rows: Sequence[bytes], settings: Settings, query: dict[str, Any] | None = None
) -> Rehearsal:
    """`rows` are stored inputs, and `query` options that win over the job's."""
    store = SqliteStore(None)
    try:
        await store.create_job(_JOB, _JOB, dataclasses.replace(plan, attempts=1, batch=False).encode())
        await store.put_rows(_JOB, 0, rows)
        controls = Controls(cache=False, confined=True, query=query or {})
        await store.seal_job(_JOB, _JOB, len(rows), Terms.of(controls))
        sent: list[Sent] = []
        runner = WorkflowRunner(store, settings, EMBEDDED_CONCURRENCY, stand_in=lambda name: _StandIn(name, sent))
        await run_embedded(runner, _JOB)
        record, causes = await store.job(_JOB), await store.causes(_JOB)
        assert record is not None
        first_error = codec.decode(causes[0][2])["message"] if causes else record.reason
        return Rehearsal(sent, record.total - record.ok, first_error)
    finally:
        await store.close()
