"""OpenAI's protocol as a provider means it: chat completions, and Responses for the requests that need it."""

from __future__ import annotations

import functools
from typing import Any

from fanfold.core.messages import Reply, Request
from fanfold.drivers.base import Call
from fanfold.drivers.chat import ChatDriver
from fanfold.drivers.responses import ResponsesDriver


class OpenAIDriver(ChatDriver):
    """A model behind OpenAI's API or a compatible one. The key is OPENAI_API_KEY unless given."""

    @functools.cached_property
    def _responses(self) -> ResponsesDriver:
        driver = ResponsesDriver(
            self.model,
            base_url=self.servers[0],
            default_options=self._default_options,
            provider=self.provider,
            settings=self.config,
        )
        driver.channel = self.channel
        return driver

    def _needs_responses(self, request: Request) -> bool:
        when = self.accepted.responses
        if when in (None, "never") or request.embed is not None:
            return False
        options = self._options(request)
        return when == "always" or (bool(options.get("tools")) and options.get("reasoningEffort") != "none")

    def encode(self, request: Request) -> bytes:
        return self._responses.encode(request) if self._needs_responses(request) else super().encode(request)

    async def send(self, call: Call) -> Reply:
        return await (self._responses.send(call) if self._needs_responses(call.request) else super().send(call))

    def read_reply(self, response: Any, request: Request) -> Reply:
        # By its shape, since a batch may have been sent under other settings.
        if type(response) is dict and response.get("object") == "response":
            return self._responses.read_reply(response, request)
        return super().read_reply(response, request)
