"""The providers that this process could send to, as far as that can be told without sending."""

from __future__ import annotations

import importlib.util

from fanfold.core.errors import InputError
from fanfold.core.settings import ProviderSettings, Settings
from fanfold.drivers.access import Access
from fanfold.drivers.vendors import VENDORS, google_project, protocol_of


def usable_providers(settings: Settings) -> dict[str, list[str]]:
    """Each that has its address and key, with the models that the settings name for it."""
    configs = dict.fromkeys(VENDORS, ProviderSettings()) | settings.providers
    return {
        provider: list(config.models)
        for provider, config in configs.items()
        if _is_usable(provider, config, has_table=provider in settings.providers)
    }


def _is_usable(provider: str, config: ProviderSettings, *, has_table: bool) -> bool:
    protocol = protocol_of(provider, config)
    if provider == "local" and not config.base_url:
        return importlib.util.find_spec("mistralrs") is not None
    if has_table and protocol in ("vertex", "bedrock"):
        # A cloud's own login shows only when it is tried.
        return True
    try:
        if protocol == "vertex":
            google_project(config)
        Access(provider, protocol, config, base_url=None, api_key=None, key_header="authorization", keyless=None)
    except InputError:
        return False
    return True
