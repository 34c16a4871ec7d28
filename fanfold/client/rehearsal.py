"""Running a job's real workflow on stand-in replies, to see what it would send. Nothing leaves the process."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fanfold.core import codec
from fanfold.core.messages import Reply, Request
from fanfold.core.options import Controls
from fanfold.core.settings import Settings
from fanfold.core.usage import NO_USAGE
from fanfold.drivers.base import Call, Driver, FreeDriver
from fanfold.drivers.echo import embed_words
from fanfold.engine.host.plan import EMBEDDED_CONCURRENCY, Plan
from fanfold.engine.run.embedded import run_embedded
from fanfold.engine.run.runner import WorkflowRunner
from fanfold.steps.confidence import words_of
from fanfold.store.interface import Store
from fanfold.store.sqlite import SqliteStore
from fanfold.store.types import Admission, Attempt, Claim, Gate, Tally, Terms, Verdict

USUAL_REPLY_TOKENS = 200
# A loop that ends on what the model says would never end on stand-in replies.
_MOST_QUERIES = 50_000
_JOB = "rehearsal"


class Sent(NamedTuple):
    model: str
    request: Request
    step: str = ""
    records: int = 1
    """Those that share it."""
    is_closing: bool = False
    """It is for the `reduce` of a job without `steps`."""


class Rehearsal(NamedTuple):
    sent: list[Sent]
    cut_short: int
    """Rows that failed, or came to a step or tool that cannot be rehearsed."""
    first_error: str
    counts: Mapping[str, Sequence[int]]
    """By step: the records in, and out."""
    hits: Mapping[str, int]
    """The answers that the cache had: by step, and all of them under the empty name."""
    by_model: Mapping[str, Tally]


class RealCache(NamedTuple):
    """What lets a rehearsal find the answers that a run would find. It is only read."""

    store: Store
    scope: str
    drivers: Callable[[str], Driver]


class _Scratch(SqliteStore):
    def __init__(self, cache: RealCache | None) -> None:
        super().__init__(None)
        self._real = cache

    async def get_cached(self, job: str, key: str) -> bytes:
        return await self._real.store.get_cached(job, key) if self._real else b""

    async def begin_attempt(
        self, claim: Claim, attempt: Attempt, revision: int, gates: Sequence[Gate] = (), cache_key: str = ""
    ) -> Admission:
        if cache_key and (cached := await self.get_cached(claim.job, cache_key)):
            return Admission(Verdict.CACHED, 0, cached)
        return await super().begin_attempt(claim, attempt, revision, gates, "")


class _StandIn(FreeDriver):
    def __init__(self, name: str, sent: list[Sent], real: Driver | None) -> None:
        """With a `real` driver, its requests have the cache keys that those of a run would."""
        self.name, self._model = real.name if real else name, name
        self._sent, self._real = sent, real
        if real:
            self.servers, self.most_embedded = real.servers, real.most_embedded
            self.most_embedded_tokens = real.most_embedded_tokens

    def encode(self, request: Request) -> bytes:
        return self._real.encode(request) if self._real else super().encode(request)

    async def send(self, call: Call) -> Reply:
        request = call.request
        if len(self._sent) == _MOST_QUERIES:
            return Reply(finish_reason="length", usage=NO_USAGE)
        self._sent.append(Sent(self._model, request, call.step, call.records, call.is_closing))
        if request.embed is not None:
            return embed_words(request.embed)
        tokens = min(request.options.get("maxTokens") or USUAL_REPLY_TOKENS, USUAL_REPLY_TOKENS)
        text = ("[an earlier reply] " * tokens)[: 4 * tokens]
        return Reply(stand_in_json(request.schema) if request.schema else text, usage=NO_USAGE)


class _Unbounded(Exception):
    pass


def stand_in_json(schema: Mapping[str, Any], *, only_choices: bool = False) -> str:
    """With `only_choices`, the longest reply to a schema that has nothing else, and no text for any other."""
    try:
        return json.dumps((_longest if only_choices else _example)(schema, schema, 0))
    except _Unbounded:
        return ""


def _longest(schema: Any, root: Mapping[str, Any], depth: int) -> Any:
    if not isinstance(schema, Mapping) or depth > 8:
        raise _Unbounded
    if "properties" in schema:
        return {name: _longest(part, root, depth + 1) for name, part in schema["properties"].items()}
    if not (words := words_of(schema, root)):
        raise _Unbounded
    return max(words, key=lambda each: len(json.dumps(each)))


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
    plan: Plan,
    rows: Sequence[bytes],
    settings: Settings,
    query: dict[str, Any] | None = None,
    cache: RealCache | None = None,
) -> Rehearsal:
    """`rows` are stored inputs, and `query` options that win over the job's."""
    store = _Scratch(cache)
    try:
        await store.create_job(_JOB, _JOB, dataclasses.replace(plan, attempts=1, batch=False).encode())
        await store.put_rows(_JOB, 0, rows)
        controls = Controls(
            cache=bool(cache), cache_scope=cache.scope if cache else "", confined=True, query=query or {}
        )
        await store.seal_job(_JOB, _JOB, len(rows), Terms.of(controls))
        sent: list[Sent] = []

        def stand_in(name: str) -> Driver:
            return _StandIn(name, sent, cache.drivers(name) if cache else None)

        runner = WorkflowRunner(store, settings, EMBEDDED_CONCURRENCY, stand_in=stand_in)
        await run_embedded(runner, _JOB)
        record, causes = await store.job(_JOB), await store.causes(_JOB)
        assert record is not None
        first_error = codec.decode(causes[0][2])["message"] if causes else record.reason
        by_model = await store.usage_by_model(_JOB)
        hits = {step: tally.cache_hits for step, tally in (await store.usage_by_step(_JOB)).items()}
        hits[""] = sum(tally.cache_hits for tally in by_model.values())
        return Rehearsal(sent, record.total - record.ok, first_error, await store.progress(_JOB), hits, by_model)
    finally:
        await store.close()
