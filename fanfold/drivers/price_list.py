"""One model's entry in genai-prices, as plain numbers.

Loading that library takes longer than the rest of a small job, so an entry is kept in the user's cache folder for as
long as the library's files are unchanged and none of the entry's dates or hours has come.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import tempfile
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, TypedDict

import orjson
import platformdirs

from fanfold.core.codec import digest
from fanfold.core.usage import PICODOLLARS_PER_DOLLAR

_FORMAT = 1
_NEVER = 2.0**53
# The library's names for what a chat or an embedding can be charged for.
_CHARGES = {
    "input_mtok": "input",
    "output_mtok": "output",
    "cache_read_mtok": "cache_read",
    "cache_write_mtok": "cache_write",
    "cache_write_1h_mtok": "cache_write_1h",
    "output_reasoning_mtok": "reasoning",
    "requests_kcount": "requests",
}

Charges = dict[str, list[tuple[int, int]]]
"""For each charge, its steps: above so many input tokens, so many picodollars a million tokens (or 1,000 requests)."""


class Listing(TypedDict):
    standard: Charges | None
    """None if the model is unpriced."""
    variants: list[tuple[dict[str, str], Charges]]
    """Charges that apply under conditions such as a service tier. The first that applies wins."""
    since: float
    until: float


def picodollars(dollars: Decimal) -> int:
    return round(dollars * PICODOLLARS_PER_DOLLAR)


def listed_entry(name: str, server: str, model: str, now: float) -> Listing:
    """`name` is the provider's in the list, if that is known."""
    # Every listed provider is at an https URL, and a local port that changes must not make new entries.
    url = server if server.startswith("https://") else ""
    if not name and not url:
        return Listing(standard=None, variants=[], since=now, until=_NEVER)
    path = platformdirs.user_cache_path("fanfold") / "prices" / digest([_FORMAT, _library_stamp(), name, url, model])
    with contextlib.suppress(OSError, ValueError):
        kept: Listing = orjson.loads(path.read_bytes())
        if kept["since"] <= now < kept["until"]:
            return kept
    entry = look_up(name, url, model, now)
    # A folder that cannot be written only means looking the model up again.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(orjson.dumps(entry))
        Path(draft.name).replace(path)
    return entry


def _library_stamp() -> list[Any]:
    spec = importlib.util.find_spec("genai_prices")
    assert spec is not None and spec.origin is not None
    with os.scandir(Path(spec.origin).parent) as files:
        return sorted([file.path, file.stat().st_size, file.stat().st_mtime_ns] for file in files if file.is_file())


def look_up(provider_id: str, url: str, model: str, now: float) -> Listing:
    # The bundled data, not the library's current snapshot, which the host process may have replaced.
    from genai_prices.data import providers

    unpriced = Listing(standard=None, variants=[], since=now, until=_NEVER)
    by_url = [provider for provider in providers if url and re.match(provider.api_pattern, url)]
    provider = next(iter(by_url or [provider for provider in providers if provider.id == provider_id]), None)
    # On Azure `model` names a deployment, which may be called anything.
    if provider is None or provider.id == "azure":
        return unpriced
    # An ARN of Bedrock's ends in the model's id.
    info = provider.find_model(re.sub("^(models/|arn:.*/)", "", model), all_providers=providers)
    if info is None:
        return unpriced
    moment = datetime.fromtimestamp(now, UTC)
    standard = _charges(info.get_prices(moment))
    # A model borrowed from another provider's list does not get that provider's discounts.
    variants = (info.price_variants or []) if any(info is own for own in provider.models) else []
    dated = [*(info.prices if isinstance(info.prices, list) else ()), *variants]
    changes = [change for item in dated for change in _changes(item.constraint, moment) if change > moment]
    return Listing(
        standard=standard if "input" in standard or model.endswith(":free") else None,
        variants=[
            (variant.when, _charges(variant.prices))
            for variant in variants
            if variant.constraint is None or variant.constraint.active(moment)
        ],
        since=now,
        until=min(changes).timestamp() if changes else _NEVER,
    )


def _charges(prices: Any) -> Charges:
    charges: Charges = {}
    for key, name in _CHARGES.items():
        price = getattr(prices, key)
        if isinstance(price, Decimal):
            charges[name] = [(-1, picodollars(price))]
        elif price is not None:
            charges[name] = [(-1, picodollars(price.base)), *((t.start, picodollars(t.price)) for t in price.tiers)]
    return charges


def _changes(constraint: Any, moment: datetime) -> list[datetime]:
    """When a constraint starts or stops holding, around `moment`."""
    if constraint is None:
        return []
    if hasattr(constraint, "start_date"):
        return [datetime.combine(constraint.start_date, time(), UTC)]
    return [
        datetime.combine(moment.date() + timedelta(days), hour, hour.tzinfo or UTC)
        for days in (-1, 0, 1, 2)
        for hour in (constraint.start_time, constraint.end_time)
    ]
