"""Answers that are choices, and how sure of one a model's log probabilities say it was."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.core.errors import InputError
from fanfold.core.messages import TokenLogprob

WHOLE = ""
"""In place of a field's name, for an answer that is itself one choice."""
Choices = dict[str, list[str]]


def word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def choices_of(schema: Mapping[str, Any] | None) -> Choices:
    """The words that each field may be. Raises InputError if an answer can be anything else."""
    advice = "Two models' answers can be compared only if they are choices or booleans."
    if schema is None:
        raise InputError(f"the answer is free text. {advice} Give `output.fields`.")
    choices = {}
    for name, field in (schema.get("properties") or {WHOLE: schema}).items():
        if not (words := words_of(field, schema)):
            raise InputError(f"{f'the field `{name}`' if name else 'the answer'} is not a choice. {advice}")
        choices[name] = words
    return choices


def words_of(field: Any, root: Mapping[str, Any], depth: int = 0) -> list[str]:
    """None unless it is a choice."""
    if not isinstance(field, Mapping) or depth > 8:
        return []
    if isinstance(reference := field.get("$ref"), str):
        named = {**root.get("definitions", {}), **root.get("$defs", {})}
        return words_of(named.get(reference.rpartition("/")[2]), root, depth + 1)
    if "const" in field or "enum" in field:
        return list(map(word, field.get("enum") or [field.get("const")]))
    if branches := field.get("anyOf") or field.get("oneOf"):
        parts = [words_of(branch, root, depth + 1) for branch in branches]
    else:
        kinds = field["type"] if isinstance(field.get("type"), list) else [field.get("type")]
        parts = [{"boolean": ["true", "false"], "null": ["null"]}.get(str(kind), []) for kind in kinds]
    return [each for part in parts for each in part] if all(parts) else []


def chosen(choices: Choices, answer: Any) -> list[str]:
    """A word for each field, from an answer as JSON."""
    return [word(answer.get(name) if name and isinstance(answer, dict) else answer) for name in choices]


def confidence_of(tokens: Sequence[TokenLogprob], choices: Choices, words: Sequence[str]) -> float | None:
    """The probability of the chosen words among those allowed. None if the tokens do not hold them."""
    text, confidence = "".join(token["token"] for token in tokens), 1.0
    for (name, allowed), own in zip(choices.items(), words, strict=True):
        lead = rf'{re.escape(name)}["\s]*[:>]["\s]*' if name else r"(?<!\w)"
        spellings = (own, json.dumps(own)[1:-1], json.dumps(own, ensure_ascii=False)[1:-1])
        # The last, since a model may think aloud first.
        if not (found := list(re.finditer(rf"{lead}({'|'.join(map(re.escape, spellings))})(?!\w)", text))):
            return None
        (start, stop), at = found[-1].span(1), 0
        rivals = [each.casefold() for each in allowed if each != own]
        for token in tokens:
            if at < stop and at + len(token["token"]) > start:
                confidence *= _share(token, text[start:at], found[-1][1].casefold(), rivals)
            at += len(token["token"])
    return confidence


def _share(token: TokenLogprob, before: str, own: str, rivals: Sequence[str]) -> float:
    """`before` is what earlier tokens have spelt of the word."""
    if not (rivals := [each for each in rivals if each.startswith(before.casefold())]):
        return 1.0
    for_own = for_rivals = 0.0
    for other, logprob in {**token["top"], token["token"]: token["logprob"]}.items():
        spelt, chance = (before + other).lstrip(' \n":>').casefold(), math.exp(min(logprob, 0))
        if other == token["token"] or _leads_to(spelt, own):
            for_own += chance
        elif any(_leads_to(spelt, rival) for rival in rivals):
            for_rivals += chance
    # With no rival in sight, whatever is left over is doubt.
    return for_own / (for_own + for_rivals) if for_rivals else min(for_own, 1.0)


def _leads_to(spelt: str, choice: str) -> bool:
    return bool(spelt) and (choice.startswith(spelt) or spelt.rstrip(' \n",.}<') == choice)
