"""A call and its reply, in terms common to all protocols."""

import base64
import hashlib
import math
import re
from dataclasses import dataclass, field

CHARACTERS_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 3
TOKENS_PER_ATTACHMENT = 85


def count_tokens(text):
    return -(-len(text) // CHARACTERS_PER_TOKEN)


class Refusal(Exception):
    """An HTTP error. `kind` lets each protocol word the well-known ones in its own way."""

    def __init__(self, status, message, *, kind=None, code=None, param=None, headers=None):
        super().__init__(message)
        self.status, self.message, self.kind, self.code, self.param = status, message, kind, code, param
        self.headers = headers or {}


def require(condition, message, param=None):
    if not condition:
        raise Refusal(400, message, param=param)


def is_count(value):
    return type(value) is int and value >= 1


def objects(value, name):
    require(isinstance(value, list) and all(isinstance(item, dict) for item in value), f"{name}: expected objects")
    return value


@dataclass(slots=True)
class Call:
    model: str
    texts: list[str]
    """The text of each message, the system prompt first."""
    other_tokens: int = 0
    """Attachments, tool declarations and the schema."""
    cacheable: str = ""
    writes_cache: bool = False
    cap: int | None = None
    schema: dict | None = None
    tools: list[str] = field(default_factory=list)
    tool_results: list[str] = field(default_factory=list)
    generates: bool = True

    @property
    def prompt_tokens(self):
        framing = TOKENS_PER_MESSAGE if self.generates else 0
        return self.other_tokens + sum(count_tokens(text) + framing for text in self.texts)


@dataclass(slots=True)
class Usage:
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def prompt(self):
        return self.input + self.cache_read + self.cache_write


@dataclass(slots=True)
class Reply:
    text: str = ""
    tool_calls: list[dict] = field(default_factory=list)
    thinking: str = ""
    finish: str = "stop"
    confidence: float | dict[str, float] = 0.9
    usage: Usage = field(default_factory=Usage)


@dataclass(slots=True)
class Verdict:
    """All that is decided when a call is received. It holds a reply or a refusal."""

    number: int
    call: Call | None = None
    reply: Reply | None = None
    refusal: Refusal | None = None
    fault: str | None = None
    delay: float = 0
    hold: bool = False
    headers: dict[str, str] = field(default_factory=dict)


class Protocol:
    """What most protocols have in common."""

    streams = False
    """Whether its route always streams, without being asked in the body."""
    stream_type = "text/event-stream"
    usage_field = "usage"
    request_id_header = "x-request-id"

    def denial(self, request, raw_body):
        """The refusal of a request whose signature is wrong."""

    def check_headers(self, headers):
        """Most need none but the key."""

    def limited_tokens(self, call, usage):
        return usage.prompt + usage.output

    def limit_headers(self, unit, limit, remaining, reset):
        return {}

    def wait_headers(self, seconds):
        return {}

    def reply_headers(self, verdict):
        return {}

    def error_headers(self, refusal):
        return {}


def only(fields, known, where):
    require(isinstance(fields, dict), f"{where}: expected an object")
    for name in fields.keys() - set(known.split()):
        raise Refusal(400, f'Unknown name "{name}" at {where}.', param=name)


def seal(thought):
    """Stands for a provider's signature or encryption of the model's reasoning."""
    return base64.b64encode(hashlib.sha256(thought.encode()).digest()).decode()


def vector_of(text, dimensions):
    vector = [byte - 127.5 for byte in hashlib.shake_128(text.encode()).digest(dimensions or 8)]
    length = sum(value * value for value in vector) ** 0.5
    return [value / length for value in vector]


def pieces(text, size=8):
    return [text[start : start + size] for start in range(0, len(text), size)]


def likelihoods(reply, most):
    """Each token of the reply, its log probability, and the `most` likeliest (token, log probability) in its place."""
    for token in re.findall(r"\w+|\W", reply.text):
        if isinstance(reply.confidence, dict):
            shares = reply.confidence if token in reply.confidence else {token: 1}
        else:
            shares = {"other": 1 - reply.confidence, token: reply.confidence} if token.isalnum() else {token: 1}
        logs = {word: math.log(share) for word, share in shares.items() if share}
        yield token, logs[token], sorted(logs.items(), key=lambda each: -each[1])[:most]
