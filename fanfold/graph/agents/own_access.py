"""A model that is reached with a graph's own key or URL."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from fanfold.core import codec
from fanfold.core.errors import DriverError
from fanfold.core.messages import Reply, Request
from fanfold.drivers.base import Call, Driver


class OwnAccess(Driver):
    """The engine stores a driver's account, its servers and its errors. These say nothing of the graph's URL."""

    def __init__(self, driver: Driver, *, has_own_url: bool) -> None:
        self._driver = driver
        self._url: re.Pattern[str] | None = None
        self.name, self.servers, self.account = driver.name, driver.servers, driver.account
        self.limits, self.timeout, self.counts_max_tokens = driver.limits, driver.timeout, driver.counts_max_tokens
        self.most_embedded, self.most_embedded_tokens = driver.most_embedded, driver.most_embedded_tokens
        self.has_logprobs = driver.has_logprobs
        if has_own_url:
            (url,) = driver.servers
            parts = urlsplit(url)
            spellings = "|".join(map(re.escape, (url, parts.netloc, parts.hostname or url)))
            self._url = re.compile(rf"(?<![\w.-])(?:{spellings})(?![\w-])")
            self.servers = (f"baseURL {codec.digest(url)[:12]}",)
            self.account = f"{driver.name} at {self.servers[0]}"

    def reasoning_room(self, options: Mapping[str, Any]) -> int:
        return self._driver.reasoning_room(options)

    def encode(self, request: Request) -> bytes:
        return self._driver.encode(request)

    async def send(self, call: Call) -> Reply:
        try:
            return await self._driver.send(replace(call, server="") if self._url else call)
        except DriverError as error:
            message = str(error).replace("the api_key argument", "the graph's apiKey")
            error.args = (self._url.sub("[baseURL]", message) if self._url else message,)
            raise

    def cost(self, reply: Reply, *, batch: bool = False) -> int | None:
        return self._driver.cost(reply, batch=batch)

    def worst_cost(self, request: Request, body: bytes, *, batch: bool = False) -> int | None:
        return self._driver.worst_cost(request, body, batch=batch)
