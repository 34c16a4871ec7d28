"""From a model's name to its driver."""

from __future__ import annotations

from fanfold.core.errors import InputError, suggest
from fanfold.core.settings import ProviderSettings, Settings
from fanfold.drivers.access import configured_servers, parse_server
from fanfold.drivers.base import Driver
from fanfold.drivers.echo import EchoDriver
from fanfold.drivers.prices import pricer_for
from fanfold.drivers.protocols import opener_of
from fanfold.drivers.vendors import CLOUDS, VENDORS, protocol_of

_LIKELY_PROVIDERS = dict.fromkeys(("gpt", "o1", "o3", "o4"), "openai") | {"claude": "anthropic", "gemini": "gemini"}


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
    opener = opener_of(protocol_of(provider, config), provider)
    return opener(model, api_key=api_key, base_url=base_url, provider=provider, settings=config)


def provider_for_url(url: str, settings: Settings) -> str | None:
    """The provider that this process would reach at that base URL."""
    try:
        wanted = parse_server(url, "The URL").base
    except InputError:
        return None
    for provider in dict.fromkeys([*settings.providers, "openai", "anthropic"]):
        config = _config(provider, settings)
        if (config.base_url or (provider in VENDORS and provider not in CLOUDS)) and any(
            server.base == wanted for server in configured_servers(provider, protocol_of(provider, config), config)
        ):
            return provider
    return None


def is_priced(name: str, settings: Settings) -> bool:
    """Whether the cost of a request to this model can be told before it is sent. Needs no key."""
    check_model_name(name)
    provider, _, model = name.partition("/")
    if name == "echo" or _in_process(provider, settings):
        return True
    if provider not in settings.providers and provider not in VENDORS:
        return False
    config = _config(provider, settings)
    if config.prices_of(model):
        return True
    protocol = protocol_of(provider, config)
    # The list has one price for all of Bedrock's regions, and only the workers may know which it is.
    server = "" if protocol == "bedrock" else configured_servers(provider, protocol, config)[0].base
    return pricer_for(provider, protocol, model, config, server).priced


def _in_process(provider: str, settings: Settings) -> bool:
    # "local" is also what people call a server on their own machine.
    return provider == "local" and not settings.providers.get("local", ProviderSettings()).base_url


def _config(provider: str, settings: Settings) -> ProviderSettings:
    if provider in settings.providers or provider in VENDORS:
        return settings.providers.get(provider) or ProviderSettings()
    known = dict.fromkeys([*VENDORS, "local", *settings.providers])
    raise InputError(
        f"Unknown provider '{provider}'.{suggest(provider, known)} The providers are {', '.join(known)}. "
        f"To add it, give its base_url under [providers.{provider}] in fanfold.toml."
    )
