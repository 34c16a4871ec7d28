"""The models that a new job can use."""

from __future__ import annotations

import asyncio
from typing import Any

from fanfold.client.deployment import Deployment
from fanfold.drivers.usable import usable_providers

_RECENT_JOBS = 100


async def usable_models(client: Deployment) -> dict[str, Any]:
    """`providers` that every worker has a key for, and their `models` that have answered lately or are in the settings.

    With no worker to ask, `providers` is None, and `models` are those that have answered lately.
    """
    if client.on_cluster:
        reports = [runner["providers"] for runner in await client.runners() if "providers" in runner]
    else:
        reports = [usable_providers(client.settings)]
    usages = await asyncio.gather(*map(client._store.usage_by_model, await client.job_ids(0, _RECENT_JOBS)))
    # A model that gave no token may be a misspelling, or make embeddings.
    models = [model for usage in usages for model in usage if usage[model].usage.completion_tokens and model != "echo"]
    if not reports:
        return {"providers": None, "models": list(dict.fromkeys(models))}
    providers = [provider for provider in reports[0] if all(provider in report for report in reports)]
    models += [f"{provider}/{model}" for provider in providers for model in reports[0][provider]]
    return {
        "providers": providers,
        "models": [each for each in dict.fromkeys(models) if each.split("/")[0] in providers],
    }
