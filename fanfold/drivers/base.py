"""What the engine needs of a driver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fanfold.core.messages import Reply, Request
from fanfold.core.settings import Limits
from fanfold.drivers import wire
from fanfold.drivers.intake import Intake

if TYPE_CHECKING:
    from fanfold.drivers.batch import Batches

ANTHROPIC_MAX_TOKENS = 8192
"""The output cap of a query to Anthropic, which requires one, if `maxTokens` is not given."""


@dataclass(slots=True)
class Call:
    """One attempt, ready to send."""

    request: Request
    body: bytes
    """What `Driver.encode` made of the request."""
    server: str = ""
    """One of `Driver.servers`."""
    on_text: Callable[[str], None] | None = None
    """If given, stream the reply, and pass each piece of its text to this."""
    step: str = ""
    """The job's step that makes it, if the job has `steps`."""
    records: int = 1
    """Those that share it."""
    is_closing: bool = False
    """It is made once the job's own rows have ended, and for none of them."""
    intake: Intake | None = None
    """If given, a large reply is read only as fast as this allows."""


class Driver(ABC):
    """One model. A driver makes single attempts: retries, deadlines, limits and accounting are the engine's."""

    name: str = "custom"
    """PROVIDER/MODEL, as usage is reported."""
    servers: tuple[str, ...] = ("",)
    """The base URLs that serve the model, without credentials."""
    account: str = ""
    """Drivers with equal `account` share one limiter. It holds no key. If empty, `name` is used."""
    limits: Limits = Limits()
    timeout: float = 600.0
    """Seconds allowed for one attempt."""
    counts_max_tokens: bool = False
    """Whether the provider's token limit counts a request's output cap up front, instead of the tokens used."""
    most_embedded: int = 256
    """The texts that one request may embed; 0 if the model's protocol has no embeddings."""
    most_embedded_tokens: int = 100_000
    """What `estimate_tokens` may give for all the texts of one request, if there are several."""
    has_logprobs: bool = False
    """Whether the option `logprobs` is sent. A server may still leave them out."""

    def reasoning_room(self, options: Mapping[str, Any]) -> int:
        """The tokens to add to a cap that the user did not choose, so that reasoning leaves room for an answer."""
        return 0

    @property
    def batches(self) -> Batches | None:
        """The provider's Batch API, if it has one."""
        return None

    def encode(self, request: Request) -> bytes:
        """The exact request. Raises a permanent DriverError for one that this model cannot take."""
        return wire.dumps([self.name, request])

    @abstractmethod
    async def send(self, call: Call) -> Reply:
        """Make one attempt. Raises DriverError. A 200 that was billed is returned even if it is of no use."""

    def cost(self, reply: Reply, *, batch: bool = False) -> int | None:
        """The reply's price in picodollars, or None if the model is unpriced."""
        return None

    def worst_cost(self, request: Request, body: bytes, *, batch: bool = False) -> int | None:
        """The most that a request with `maxTokens` can cost, in picodollars, or None if the model is unpriced."""
        return None

    async def close(self) -> None:  # noqa: B027
        """Free what the driver holds for the running event loop. It may be used again afterwards."""


class FreeDriver(Driver):
    """A driver that nobody bills."""

    def cost(self, reply: Reply, *, batch: bool = False) -> int:
        return 0

    def worst_cost(self, request: Request, body: bytes, *, batch: bool = False) -> int:
        return 0
