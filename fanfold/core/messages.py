"""What passes between prompts, the engine and drivers. None of it depends on a provider."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

from fanfold.core.usage import Usage


class Part(TypedDict):
    """Text, or an image or file given by `url` or by `data` (base64) and `mimeType`."""

    type: Literal["text", "image", "file"]
    text: NotRequired[str]
    url: NotRequired[str]
    data: NotRequired[str]
    mimeType: NotRequired[str]
    name: NotRequired[str]
    detail: NotRequired[str]
    cache: NotRequired[bool]
    """The prompt is the same for every row up to the end of this part, so the provider may cache that prefix."""


class ToolCall(TypedDict):
    id: str
    name: str
    arguments: Any
    """The parsed object, or the model's own text if that is not JSON."""
    metadata: NotRequired[dict[str, Any]]
    """Provider data to hand back unchanged."""


class Message(TypedDict):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[Part]
    name: NotRequired[str]
    toolCalls: NotRequired[list[ToolCall]]
    toolCallId: NotRequired[str]
    isError: NotRequired[bool]
    native: NotRequired[dict[str, Any]]
    """An assistant turn as its provider sent it, by protocol, so that thinking blocks and signatures survive."""
    cache: NotRequired[bool]
    """As for a part."""


@dataclass(slots=True)
class Request:
    """One query's messages, options (camelCase, as under `query:` in a job file) and JSON Schema."""

    messages: list[Message]
    options: Mapping[str, Any] = field(default_factory=dict)
    schema: Mapping[str, Any] | None = None
    embed: list[str] | None = None
    """Texts to embed instead of a chat, up to `Driver.most_embedded`. See `Reply.embeddings`."""
    keep_raw: bool = False
    """Whether the reply should carry the provider's whole response."""

    @property
    def text(self) -> str:
        """All the text of the messages, for echoing and estimating."""
        return "\n\n".join(message_text(message) for message in self.messages)


def message_text(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


@dataclass(frozen=True, slots=True)
class RateLimits:
    """What a response's headers say of the account's limits per minute. Any may be absent."""

    requests: float | None = None
    tokens: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None


class TokenLogprob(TypedDict):
    token: str
    logprob: float
    top: dict[str, float]
    """The likeliest tokens at this place, with their log probabilities."""


FinishReason = Literal["stop", "tool_calls", "length", "refusal", "error", "pause"]


@dataclass(slots=True)
class Reply:
    """What one attempt brought back, good or not. `usage` is None if the provider gave none."""

    content: str = ""
    finish_reason: FinishReason = "stop"
    usage: Usage | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    thinking_content: str = ""
    detail: str = ""
    """The provider's words on a refusal or an error."""
    native: dict[str, Any] | None = None
    """See `Message.native`. Set only when the turn cannot be rebuilt from `content` and `tool_calls`."""
    raw: Any = None
    logprobs: list[TokenLogprob] | None = None
    """If the option `logprobs` was given and the model has them: its tokens, before any unwrapping of `content`."""
    billing: dict[str, Any] | None = None
    """What else selects the price, such as the service tier. Not journaled."""
    limits: RateLimits | None = None
    """Not journaled."""

    @property
    def embeddings(self) -> list[list[float]]:
        """A vector for each text of `Request.embed`, in order. Every protocol keeps them in `raw` as OpenAI does."""
        return [item["embedding"] for item in self.raw["data"]]

    def as_message(self) -> Message:
        """This reply as the assistant's turn in a later request."""
        message: Message = {"role": "assistant", "content": self.content}
        if self.tool_calls:
            message["toolCalls"] = self.tool_calls
        if self.native:
            message["native"] = self.native
        return message
