"""Token counts and money."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

# Money is a whole number of picodollars everywhere inside fanfold, so sums never drift.
PICODOLLARS_PER_DOLLAR = 10**12


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens billed. Cache reads and writes are part of `prompt_tokens`, and reasoning of `completion_tokens`."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: Usage) -> Usage:
        if self is NO_USAGE:
            return other
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )

    def counts(self) -> tuple[int, int, int, int, int]:
        """The constructor's arguments, which is how usage is stored."""
        return (
            self.prompt_tokens,
            self.completion_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
            self.reasoning_tokens,
        )

    def to_json(self) -> dict[str, int]:
        shown = {
            "promptTokens": self.prompt_tokens,
            "completionTokens": self.completion_tokens,
            "totalTokens": self.total_tokens,
        }
        if self.cache_read_tokens:
            shown["cacheReadTokens"] = self.cache_read_tokens
        if self.cache_write_tokens:
            shown["cacheWriteTokens"] = self.cache_write_tokens
        if self.reasoning_tokens:
            shown["reasoningTokens"] = self.reasoning_tokens
        return shown

    @staticmethod
    def from_json(shown: Mapping[str, int]) -> Usage:
        names = ("promptTokens", "completionTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokens")
        return Usage(*(shown.get(name, 0) for name in names))


NO_USAGE = Usage()


def estimate_tokens(text: str | bytes) -> int:
    """The estimate used wherever no true count exists: four characters to a token, rounded up."""
    return (len(text) + 3) // 4


def to_dollars(picodollars: int) -> float:
    return picodollars / PICODOLLARS_PER_DOLLAR


def to_picodollars(dollars: float) -> int:
    return round(dollars * PICODOLLARS_PER_DOLLAR)
