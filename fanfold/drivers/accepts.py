"""What each model accepts, and a query's options fitted to that."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from fanfold.core.settings import EFFORTS, Accepts, ProviderSettings, Structured

_SAMPLING = ("temperature", "topP", "topK")
_THINKING_BUDGETS = {"none": 0, "medium": 4096, "high": 16_384, "xhigh": 24_576, "max": 24_576}
_LEAST_THINKING_BUDGET = 1024

_OPENAI = ("openai", "responses")
_CLAUDE = ("anthropic", "bedrock", "vertex")
_GEMINI = ("gemini", "vertex")
_BEDROCK = ("bedrock",)
_ALWAYS = ["low", "medium", "high", "xhigh", "max"]
_OPTIONAL = ["none", *_ALWAYS]
_UNLESS = "unless-reasoning"
_NO_MINOR = r"(?![-.]\d\b)"

# Each row that matches the start of a model's name lies over those before it. The rows for a family's newest models
# also take those to come. A model in no row is sent all that its protocol has.
_TABLE: list[tuple[tuple[str, ...], str, dict[str, Any]]] = [
    (_OPENAI, r"o\d", {"sampling": False, "reasons": True, "efforts": _ALWAYS[:3]}),
    (_OPENAI, r"gpt-([5-9]|\d\d(?!-turbo))(?!.*chat)", {"sampling": _UNLESS, "reasons": True, "efforts": _OPTIONAL}),
    (_OPENAI, r"gpt-5(?!\.|.*chat)", {"efforts": ["minimal", *_ALWAYS[:3]]}),
    (_OPENAI, r"gpt-5\.[1-5](?!\d|.*chat)", {"efforts": _OPTIONAL[:-1]}),
    (_OPENAI, r"gpt-5\.[1-4](?!\d|.*(codex|pro))", {"reasons": False}),
    (_OPENAI, r"gpt-(5\.([6-9]|\d\d)|[6-9]|\d\d(?!-turbo))", {"responses": "tools", "cache_marks": True}),
    (_OPENAI, r"gpt-6(.*(astra|rosalind)|\.\d+-sol)", {"efforts": _ALWAYS}),
    (_OPENAI, r"(gpt-[5-9]|o\d).*-(codex|pro)", {"responses": "always"}),
    (_OPENAI, r"gpt-5\.\d-pro", {"efforts": _ALWAYS[1:4]}),
    (("anthropic",), "", {"thinking": "adaptive", "efforts": _OPTIONAL, "cache_marks": True}),
    (_CLAUDE, "claude", {"thinking": "adaptive", "efforts": _OPTIONAL, "cache_marks": True}),
    (_CLAUDE, rf"claude-(3|\w+-4([-.][015]\b|{_NO_MINOR}))", {"sampling": _UNLESS, "thinking": "budget"}),
    (_CLAUDE, r"claude-\w+-4[-.]6", {"sampling": _UNLESS, "efforts": [*_OPTIONAL[:4], "max"]}),
    (_CLAUDE, r"claude-\w+-4[-.][7-9]", {"sampling": False}),
    (_CLAUDE, r"claude-(mythos|[a-z]+-([5-9]|\d\d\b))", {"sampling": False, "reasons": True, "efforts": _ALWAYS}),
    (_CLAUDE, rf"claude-((sonnet|opus)-5{_NO_MINOR}|haiku-5)", {"efforts": _OPTIONAL}),
    (_BEDROCK, rf"nova|llama|claude-(3|\w+-4([-.][01]\b|{_NO_MINOR}))", {"structured": "prompt"}),
    (_BEDROCK, "nova", {"cache_marks": True}),
    (_BEDROCK, "claude-3-(5-)?(haiku|sonnet|opus)", {"cache_marks": False}),
    (_GEMINI, "(?!claude)", {"efforts": ["minimal", *_ALWAYS[:3]]}),
    (_GEMINI, r"gemini-2\.5", {"thinking": "budget", "reasons": True, "efforts": _OPTIONAL}),
    (_GEMINI, r"gemini-2\.5-pro", {"efforts": _ALWAYS}),
    (_GEMINI, r"gemini-([3-9]|\d\d|\w+(-lite)?-latest)", {"reasons": True, "logprobs": False}),
    (_GEMINI, r"gemini-(3\.(5-flash-lite|[6-9])|[4-9]|\d\d)", {"sampling": False}),
    (_GEMINI, r"gemini-(3\.[7-9]|[4-9]|\d\d|.*pro)(?<!2\.5-pro)", {"efforts": _ALWAYS[:3]}),
]
# Bedrock writes us.anthropic.claude-…, perhaps at the end of an ARN.
_PREFIX = re.compile(r"^(arn:.*/)?([a-z-]+\.){1,2}(?=[a-z])|^models/|^ft:")


class Accepted(Accepts):
    """All that is known of one model."""

    structured: Structured = "schema"

    def is_reasoning(self, options: Mapping[str, Any]) -> bool:
        effort = options.get("reasoningEffort")
        return effort != "none" if effort else bool(self.reasons)

    def fit(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Leave out what the model would refuse, and move the effort up to the nearest that it has."""
        fitted = dict(options)
        effort = fitted.get("reasoningEffort")
        if self.thinking == "none":
            fitted.pop("reasoningEffort", None)
        elif effort in EFFORTS and self.efforts:
            ranked = [each for each in EFFORTS if each in self.efforts]
            enough = (each for each in ranked if EFFORTS.index(each) >= EFFORTS.index(effort))
            fitted["reasoningEffort"] = next(enough, ranked[-1])
        if not self._samples(fitted):
            for name in (*_SAMPLING, "logprobs"):
                fitted.pop(name, None)
        if self.logprobs is False:
            fitted.pop("logprobs", None)
        return fitted

    def _samples(self, options: Mapping[str, Any]) -> bool:
        return not self.is_reasoning(options) if self.sampling == _UNLESS else self.sampling is not False

    def marks_cache(self, options: Mapping[str, Any]) -> bool:
        return bool(self.cache_marks) and options.get("promptCache") is not False


def accepted_by(protocol: str, model: str, config: ProviderSettings) -> Accepted:
    name = _PREFIX.sub("", model.lower())
    known: dict[str, Any] = {}
    for protocols, start, row in _TABLE:
        if protocol in protocols and re.match(start, name):
            known |= row
    for table in filter(None, (config, config.models.get(model))):
        known |= table.accepts.model_dump(exclude_none=True)
        known |= {"structured": table.structured} if table.structured else {}
    return Accepted(**known)


def thinking_budget(options: Mapping[str, Any]) -> int:
    """`reasoningEffort` for a model that takes a number of tokens. A quarter of the cap is left for the answer."""
    budget = _THINKING_BUDGETS.get(options["reasoningEffort"], _LEAST_THINKING_BUDGET)
    room = (options.get("maxTokens") or 2 * budget) * 3 // 4
    return min(budget, max(room, _LEAST_THINKING_BUDGET))
