"""From a model's name to its driver."""

from __future__ import annotations

from fanfold.core.errors import InputError, suggest
from fanfold.core.settings import ProviderSettings, Settings
from fanfold.drivers.access import VENDOR_URLS, configured_servers, parse_server
from fanfold.drivers.base import Driver
from fanfold.drivers.echo import EchoDriver
from fanfold.drivers.prices import pricer_for

_LIKELY_PROVIDERS = {"gpt": "openai", "o1": "openai", "o3": "openai", "o4": "openai", "claude": "anthropic"}


def check_model_name(name: str) -> None:
    """Raises InputError unless the name is `echo` or has the form PROVIDER/MODEL."""
    if not isinstance(name, str):
        raise InputError("A model is named by a text: PROVIDER/MODEL, local/HF_MODEL or echo.")
    provider, _, model = name.partition("/")
    if name == "echo" or (provider and model and name.isprintable() and " " not in provider and model == model.strip()):
        return
    likely = next((owner for start, owner in _LIKELY_PROVIDERS.items() if name.startswith(start)), None)
    advice = f" Did you mean '{likely}/{name}'?" if likely and not model else suggest(name, ["echo"])
    raise InputError(f"The model {name!r} is not of the form PROVIDER/MODEL, local/HF_MODEL or echo.{advice}")


def open_driver(name: str, settings: Settings, *, base_url: str | None = None, api_key: str | None = None) -> Driver:
    """Raises InputError for an unknown provider, a missing key or a missing extra. Sends nothing.

    A `base_url` gets `api_key` or no key at all: never the configured one.
    """
    check_model_name(name)
    if name == "echo":
        return EchoDriver()
    provider, _, model = name.partition("/")
    if _in_process(provider, settings):
        from fanfold.drivers.local import LocalDriver

        return LocalDriver(model, settings.providers.get("local"))
    config = _config(provider, settings)
    if (config.protocol or provider) == "anthropic":
        from fanfold.drivers.anthropic import AnthropicDriver

        return AnthropicDriver(model, api_key=api_key, base_url=base_url, provider=provider, settings=config)
    from fanfold.drivers.openai import OpenAIDriver

    return OpenAIDriver(model, api_key=api_key, base_url=base_url, provider=provider, settings=config)


def provider_for_url(url: str, settings: Settings) -> str | None:
    """The provider that this process would reach at that base URL."""
    try:
        wanted = parse_server(url, "The URL").base
    except InputError:
        return None
    for provider in dict.fromkeys([*settings.providers, *VENDOR_URLS]):
        config = _config(provider, settings)
        if (config.base_url or provider in VENDOR_URLS) and any(
            server.base == wanted for server in configured_servers(provider, config)
        ):
            return provider
    return None


def is_priced(name: str, settings: Settings) -> bool:
    """Whether the cost of a request to this model can be told before it is sent. Needs no key."""
    check_model_name(name)
    provider, _, model = name.partition("/")
    if name == "echo" or _in_process(provider, settings):
        return True
    if provider not in settings.providers and provider not in VENDOR_URLS:
        return False
    config = _config(provider, settings)
    if config.prices_of(model):
        return True
    return pricer_for(provider, model, config, configured_servers(provider, config)[0].base).priced


def _in_process(provider: str, settings: Settings) -> bool:
    # "local" is also what people call a server on their own machine.
    return provider == "local" and not settings.providers.get("local", ProviderSettings()).base_url


def _config(provider: str, settings: Settings) -> ProviderSettings:
    if provider in settings.providers or provider in VENDOR_URLS:
        return settings.providers.get(provider) or ProviderSettings()
    known = dict.fromkeys([*VENDOR_URLS, "local", *settings.providers])
    raise InputError(
        f"Unknown provider '{provider}'.{suggest(provider, known)} The providers are {', '.join(known)}. "
        f"To add it, give its base_url under [providers.{provider}] in fanfold.toml."
    )
