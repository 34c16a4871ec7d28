"""Every setting of the provider."""

from dataclasses import dataclass, field

FREE_FAULTS = {"server_error", "rate_limit", "bad_request", "context_length", "no_credit"}
UNUSABLE_FAULTS = {"invalid", "cut_off", "empty", "content_filter"}
UNREPORTED_FAULTS = {"drop", "hang", "no_usage", "stream_error"}
FAULTS = FREE_FAULTS | UNUSABLE_FAULTS | UNREPORTED_FAULTS

RULE_KEYS = {
    *("contains", "lacks", "matches", "last_contains", "model", "key"),
    *("tool", "has_tools", "has_tool_result", "has_schema", "skip", "times"),
    *("text", "json", "tool_calls", "thinking", "finish", "usage", "confidence", "fault", "delay", "hold"),
    *("status", "message", "code", "headers"),
}


@dataclass
class Behaviour:
    seed: int = 0
    """Chance depends on the seed, the body and how often that body has come, never on the order of arrival."""
    delay: float | list[float] = 0
    """Seconds before a billed reply: fixed, or drawn evenly from (least, most). Errors come at once."""
    faults: dict[str, float] = field(default_factory=dict)
    fault_streak: int | None = 3
    """The most chance faults in a row for one question, so that bad luck cannot use up a row's attempts.

    A question is known by its markers, or else its first message. A rate of 1 is exempt. None lifts the cap.
    """
    rules: list[dict] = field(default_factory=list)
    marker: str = r"<<[^<>\s]{1,80}>>"
    reply_tokens: int = 0
    """Pad each plain reply to this many tokens."""
    usage: dict[str, int] | None = None
    """Bill every call this: input (uncached), cache_read, cache_write, output (with reasoning), reasoning."""
    cache_from_tokens: int = 1024
    """The shortest prefix that the prompt cache keeps: OpenAI's system message, or up to Anthropic's cache_control."""
    context_tokens: int | None = None

    keys: list[str] | None = None
    """The only keys accepted. Include "" to accept calls without one, as a self-hosted server does."""
    token_uses: int | None = None
    """A key that holds "fleeting", as those from /token do, expires after this many calls."""
    models: list[str] | None = None
    strict: bool = True
    """False accepts unknown fields and any schema, as many compatible servers do."""
    credit: int | None = None

    rpm: float | None = None
    tpm: float | None = None
    """Per model. OpenAI counts the larger of the prompt and the cap; Anthropic, uncached input plus output."""
    burst_seconds: float = 1
    """Each bucket holds this many seconds of its limit, and starts full."""
    limit_headers: bool = True
    retry_after: bool | float = True
    """On a 429: True gives the true wait (1 s for the rate_limit fault), a number gives that, False gives none."""

    batch_delay: float | None = 0
    """Seconds until a batch ends. None waits for finish_batches()."""
    batch_faults: dict[str, float] = field(default_factory=dict)
    """Rates of "failed" and "expired" results. `faults` and `rules` apply within batches too. Results are shuffled."""
    batch_limit: int | None = None
    """The most requests in a batch, in place of the vendor's own limit."""
    batch_queue: int | None = None
    """The most requests in one vendor's running batches. Past it OpenAI fails the batch, and Anthropic refuses it."""
    batch_queue_refuses: bool = False
    """True refuses OpenAI's batch as it is created, as Azure does."""

    record: bool = True
    """False keeps no bodies, for large runs."""

    def __post_init__(self):
        named = {*self.faults, *(rule["fault"] for rule in self.rules if "fault" in rule)}
        unknown = (named - FAULTS) | (set(self.batch_faults) - {"failed", "expired"})
        unknown |= {key for rule in self.rules for key in rule} - RULE_KEYS
        unknown |= set(self.usage or ()) - {"input", "cache_read", "cache_write", "output", "reasoning"}
        if unknown:
            raise ValueError(f"The provider does not know {sorted(unknown)}.")
