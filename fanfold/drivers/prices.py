"""What a reply cost, and the most that a request can, in whole picodollars."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from fanfold.core.messages import Reply, Request
from fanfold.core.settings import Prices, ProviderSettings
from fanfold.drivers.price_list import Charges, Listing, listed_entry, picodollars
from fanfold.drivers.vendors import VENDORS, vendor_of

# Allowances for input that a request's size in bytes does not bound.
IMAGE_TOKENS = 12_000
FILE_TOKENS = 200_000
_IMAGE_TOKENS_OF_4O_MINI = 50_000
_TOOL_PREAMBLE_TOKENS = 1_000
_UNCAPPED_OUTPUT_TOKENS = 128_000
_MILLION = 10**6
_NOTHING: Mapping[str, Any] = {}


class _Rates(NamedTuple):
    """Picodollars a million tokens, for a request of over `above` input tokens."""

    above: int
    input: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    output: int
    reasoning: int
    request: int
    divisor: int


class Pricer:
    """Prices one model: by the user's `own` prices, else as the provider reports, else by the public list."""

    def __init__(self, model: str, *, own: Prices | None, provider: str = "", server: str = "") -> None:
        self._model = model
        self._provider = provider
        self._server = server
        self._own = own
        # Other servers send a field of the same name in units of their own.
        self._reports_cost = own is None and (provider == "openrouter" or urlsplit(server).hostname == "openrouter.ai")
        self._kept_in_us = False
        self._entry = Listing(standard=None, variants=[], since=0, until=-math.inf)
        self._rates: dict[tuple[bool, Any, Any], list[_Rates]] = {}
        # Reading the price list can stall the event loop, which is better done before paid replies wait to be saved.
        self._steps(False, _NOTHING)

    @property
    def priced(self) -> bool:
        return bool(self._steps(False, _NOTHING))

    def cost(self, reply: Reply, batch: bool) -> int | None:
        usage, billing = reply.usage, reply.billing or _NOTHING
        if self._reports_cost and "dollars" in billing:
            return picodollars(Decimal(repr(billing["dollars"])))
        steps = self._steps(batch, billing)
        if not steps:
            return None
        if usage is None:
            return 0
        for rates in steps:
            if usage.prompt_tokens > rates.above:
                break
        for_an_hour: int = billing.get("cache_write_1h_tokens", 0)
        total = (
            (usage.prompt_tokens - usage.cache_read_tokens - usage.cache_write_tokens) * rates.input
            + usage.cache_read_tokens * rates.cache_read
            + (usage.cache_write_tokens - for_an_hour) * rates.cache_write
            + for_an_hour * rates.cache_write_1h
            + (usage.completion_tokens - usage.reasoning_tokens) * rates.output
            + usage.reasoning_tokens * rates.reasoning
            + rates.request
        )
        if self._own is None and billing.get("inference_geo") == "us":
            self._kept_in_us, total = True, _with_us_surcharge(total)
        return (total + rates.divisor // 2) // rates.divisor

    def worst_cost(self, request: Request, body: bytes, options: Mapping[str, Any], batch: bool) -> int | None:
        extra = options.get("extra") or _NOTHING
        # A request for a cheap tier may be served, and billed, at the standard one.
        steps = self._steps(batch, _NOTHING)
        if not steps:
            return None
        asked = {key: extra[key] for key in ("service_tier", "speed") if isinstance(extra.get(key), str)}
        if isinstance(extra.get("serviceTier"), str):
            asked["service_tier"] = extra["serviceTier"]
        steps = steps + self._steps(batch, asked or {"service_tier": "default"})
        tokens_in = len(body) + self._allowance(request, options)
        tokens_out = 0 if request.embed is not None else options.get("maxTokens") or _UNCAPPED_OUTPUT_TOKENS
        if type(extra.get("n")) is int:
            tokens_out *= max(extra["n"], 1)
        # Anthropic writes to its cache only when asked; others may do so by themselves.
        writes = self._provider != "anthropic" or b'"cache_control"' in body
        for_an_hour = writes and b'"ttl"' in body
        worst = 0
        for rates in steps:
            if tokens_in > rates.above:
                rate_in = max(
                    rates.input, rates.cache_read, rates.cache_write * writes, rates.cache_write_1h * for_an_hour
                )
                total = tokens_in * rate_in + tokens_out * max(rates.output, rates.reasoning) + rates.request
                # A workspace may keep every request in the US, which only its replies reveal.
                if self._kept_in_us or (self._own is None and extra.get("inference_geo") == "us"):
                    total = _with_us_surcharge(total)
                worst = max(worst, -(-total // rates.divisor))
        return worst

    def _allowance(self, request: Request, options: Mapping[str, Any]) -> int:
        tokens = _TOOL_PREAMBLE_TOKENS if options.get("tools") else 0
        for message in request.messages:
            if not isinstance(message["content"], str):
                for part in message["content"]:
                    if part["type"] == "image":
                        # An image is billed by its area, so its encoded bytes are taken back out.
                        each = _IMAGE_TOKENS_OF_4O_MINI if "4o-mini" in self._model else IMAGE_TOKENS
                        tokens += each - len(part.get("data") or part.get("url", "").partition(";base64,")[2])
                    elif part["type"] == "file" and not part.get("mimeType", "").startswith("text/"):
                        tokens += FILE_TOKENS
        return tokens

    def _steps(self, batch: bool, billing: Mapping[str, Any]) -> list[_Rates]:
        """The rates from the largest requests down; none if the model is unpriced."""
        now = time.time()
        if not self._entry["since"] <= now < self._entry["until"]:
            own = self._own
            self._entry = _own_entry(own) if own else listed_entry(self._provider, self._server, self._model, now)
            self._rates = {}
        key = (batch, billing.get("service_tier"), billing.get("speed"))
        steps = self._rates.get(key)
        if steps is None:
            context = {"processing": "batch"} if batch else {"service_tier": key[1], "speed": key[2]}
            steps = self._rates[key] = _resolve(self._entry, context)
        return steps


def _with_us_surcharge(total: int) -> int:
    return total * 11 // 10


def pricer_for(provider: str, protocol: str, model: str, config: ProviderSettings, server: str) -> Pricer:
    # A name says whose prices apply only for these: a server of one's own may well be called "mistral".
    vendor = VENDORS[protocol] if protocol in ("vertex", "bedrock") else vendor_of(provider, protocol)
    listed_as = vendor.listed_as if vendor else provider if provider == "openrouter" else ""
    return Pricer(model, own=config.prices_of(model), provider=listed_as, server=server)


def _own_entry(prices: Prices) -> Listing:
    given = prices.model_dump(exclude_none=True)
    standard = {name: [(-1, picodollars(Decimal(repr(dollars))))] for name, dollars in given.items()}
    return Listing(standard=standard, variants=[], since=0, until=math.inf)


def _resolve(entry: Listing, context: Mapping[str, Any]) -> list[_Rates]:
    if entry["standard"] is None:
        return []
    applying = [charges for when, charges in entry["variants"] if when.items() <= context.items()]
    charges = dict(entry["standard"])
    for variant in reversed(applying):
        charges |= variant
    halved = "processing" in context and not applying
    thresholds = {-1} | {above for steps in charges.values() for above, _ in steps}
    return [_rates_above(above, charges, halved) for above in sorted(thresholds, reverse=True)]


def _rates_above(threshold: int, charges: Charges, halved: bool) -> _Rates:
    def rate(name: str, otherwise: int) -> int:
        return next((price for above, price in reversed(charges.get(name, [])) if above <= threshold), otherwise)

    fresh, output = rate("input", 0), rate("output", 0)
    write = rate("cache_write", fresh)
    return _Rates(
        above=threshold,
        input=fresh,
        cache_read=rate("cache_read", fresh),
        cache_write=write,
        cache_write_1h=rate("cache_write_1h", write),
        output=output,
        reasoning=rate("reasoning", output),
        request=rate("requests", 0) * _MILLION // 1000,
        divisor=2 * _MILLION if halved else _MILLION,
    )
