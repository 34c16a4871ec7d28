"""What the provider has received and charged for."""

from dataclasses import dataclass, field
from decimal import Decimal


@dataclass
class Tally:
    requests: int = 0
    """Model calls received, refused ones included."""
    answered: int = 0
    """Calls whose response has been sent, errors included."""
    billed: int = 0
    good: int = 0
    """Billed calls whose reply was whole and usable, whether or not it arrived."""
    paid_repeats: int = 0
    """Good replies to a body that already had one."""
    unreported: int = 0
    """Billed calls whose usage never reached the client: it had gone, or a fault withheld it."""
    statuses: dict[int, int] = field(default_factory=dict)
    faults: dict[str, int] = field(default_factory=dict)
    prompt_tokens: int = 0
    """Includes cache reads and writes."""
    completion_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    limited_tokens: int = 0
    """What was counted against `tpm`."""
    in_flight: int = 0
    peak_in_flight: int = 0
    held: int = 0
    first_at: float | None = None
    """When the first call came, as time.time()."""
    first_billed_at: float | None = None
    last_at: float | None = None
    last_answered_at: float | None = None

    @property
    def total_tokens(self):
        return self.prompt_tokens + self.completion_tokens

    @property
    def usage(self):
        """The three totals, named as in a job's consumedUsage."""
        return {
            "promptTokens": self.prompt_tokens,
            "completionTokens": self.completion_tokens,
            "totalTokens": self.total_tokens,
        }

    def cost(self, *, input, output, cache_read=None, cache_write=None):
        """Exact dollars at these prices per million tokens. Cache prices default to the input's."""
        priced = [
            (self.prompt_tokens - self.cache_read_tokens - self.cache_write_tokens, input),
            (self.completion_tokens, output),
            (self.cache_read_tokens, input if cache_read is None else cache_read),
            (self.cache_write_tokens, input if cache_write is None else cache_write),
        ]
        return sum(tokens * Decimal(str(price)) for tokens, price in priced) / 1_000_000


@dataclass
class Bill(Tally):
    """The whole account. Batched requests are in its tokens, billed, good and paid_repeats, but not in its requests,
    answered or statuses. `batch` holds their share alone."""

    by_model: dict[str, Tally] = field(default_factory=dict)
    by_key: dict[str, Tally] = field(default_factory=dict)
    batch: Tally = field(default_factory=Tally)
    batches: int = 0
    """Batches created."""

    @classmethod
    def from_json(cls, data):
        def counts(tally):
            return {**tally, "statuses": {int(status): count for status, count in tally["statuses"].items()}}

        for group in ("by_model", "by_key"):
            data[group] = {name: Tally(**counts(tally)) for name, tally in data[group].items()}
        data["batch"] = Tally(**counts(data["batch"]))
        return cls(**counts(data))


@dataclass
class Received:
    """One model call, and what it was given."""

    protocol: str
    path: str
    headers: dict[str, str]
    """Names are in lower case."""
    key: str
    body: dict | None
    at: float
    batched: bool
    model: str
    prompt: str
    """All the text of the system prompt and messages, joined by newlines."""
    markers: list[str]
    status: int
    fault: str | None
    reply: str | None
    error: str | None
    prompt_tokens: int
    completion_tokens: int
