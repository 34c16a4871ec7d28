"""The protocols that a provider's table may name. A built-in one is imported when it is first used."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import TypeVar

from fanfold.core.errors import InputError, suggest
from fanfold.drivers.base import Driver

Opener = TypeVar("Opener", bound=Callable[..., Driver])

_BUILT_IN = {
    "openai": "openai:OpenAIDriver",
    "responses": "responses:ResponsesDriver",
    "anthropic": "anthropic:AnthropicDriver",
    "gemini": "gemini:GeminiDriver",
    "vertex": "vertex:open_vertex",
    "bedrock": "bedrock:BedrockDriver",
}
_added: dict[str, Callable[..., Driver]] = {}


def protocol(name: str) -> Callable[[Opener], Opener]:
    """Register a driver class, so that a provider's table may say `protocol = NAME`.

    It is called with the model's name, and with `provider`, `settings`, `base_url` and `api_key` as keywords.
    """
    if not isinstance(name, str) or not name or name in _BUILT_IN:
        raise InputError(f'A protocol needs a name, as in @protocol("mine"), other than {", ".join(_BUILT_IN)}.')

    def register(opener: Opener) -> Opener:
        _added[name] = opener
        return opener

    return register


def opener_of(name: str, provider: str) -> Callable[..., Driver]:
    if name in _BUILT_IN:
        opener: Callable[..., Driver] = pkgutil.resolve_name(f"{__package__}.{_BUILT_IN[name]}")
        return opener
    if name not in _added:
        known = [*_BUILT_IN, *_added]
        raise InputError(
            f"providers.{provider}.protocol: unknown protocol '{name}'.{suggest(name, known)} "
            f"The protocols are {', '.join(known)}. A plug-in in `plugins` can add one."
        )
    return _added[name]
