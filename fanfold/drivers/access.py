"""Where a provider is and how to be let in: base URLs, the key, and the headers that carry it."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from fanfold.core.errors import InputError
from fanfold.core.settings import ProviderSettings
from fanfold.drivers.credentials import Credentials, KeyCommand, header_safe, key_headers
from fanfold.drivers.vendors import CLOUDS, VENDORS, vendor_of

_OPENAI_HEADERS = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}
_ENDPOINTS = ("/chat/completions", "/v1/messages", "/responses")
_SECRET_NAME = re.compile("key|token|secret|auth|password|sig", re.IGNORECASE)
# Providers also quote a wrong key with its middle starred out.
_KEY_SHAPE = r"\bsk-[\w*.-]{8,}"


@dataclass(frozen=True)
class BaseUrl:
    base: str
    """Without credentials, a query or a final slash: fit to be shown and stored."""
    query: str = field(repr=False)
    login: str = field(repr=False)

    def url(self, path: str) -> str:
        return f"{self.base}{path}{'&' if '?' in path else '?'}{self.query}" if self.query else self.base + path


def parse_server(url: str, origin: str) -> BaseUrl:
    """`origin` names the URL in messages, which never repeat it, since it may hold a password."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"{origin} is not a valid URL. It should look like https://host/v1 or http://host:8000/v1.")
    path = parts.path.rstrip("/")
    for endpoint in _ENDPOINTS:
        if path.endswith(endpoint):
            raise InputError(f"{origin} must be a base URL. Take {endpoint} off its end.")
    login, _, host = parts.netloc.rpartition("@")
    return BaseUrl(f"{parts.scheme}://{host.lower()}{path}", parts.query, unquote(login))


def configured_servers(provider: str, protocol: str, config: ProviderSettings) -> list[BaseUrl]:
    vendor = vendor_of(provider, protocol)
    if vendor and (url := os.environ.get(vendor.url_variable, "").strip()):
        return [parse_server(url, vendor.url_variable)]
    vendor = VENDORS[protocol] if protocol in CLOUDS else vendor
    if urls := config.base_url or ([vendor.url(config)] if vendor else []):
        return [parse_server(url, f"providers.{provider}.base_url") for url in urls]
    raise InputError(f"The provider '{provider}' has no base_url. Add one under {table_of(provider)}.")


def table_of(provider: str) -> str:
    return f"[providers.{provider}] in fanfold.toml"


class Access:
    """A `base_url` given by the caller gets the caller's `api_key` or none, and no configured header."""

    def __init__(
        self,
        provider: str,
        protocol: str,
        config: ProviderSettings,
        *,
        base_url: str | None,
        api_key: str | None,
        key_header: str,
        keyless: Callable[[], Credentials] | None,
    ) -> None:
        """`key_header` is the protocol's own, and `keyless` what it uses when it is given no key."""
        self.key_source = "the api_key argument"
        self.credentials: Credentials | None = None
        self._headers: dict[str, str] = {}
        if base_url:
            self.servers = [parse_server(base_url, "The base URL")]
        else:
            self.servers = configured_servers(provider, protocol, config)
            key_header = (config.key_header or key_header).lower()
            if not api_key:
                api_key = self._configured_key(provider, protocol, config, key_header, keyless)
            if self.key_source == "ANTHROPIC_AUTH_TOKEN":
                key_header = "authorization"
            if provider == "openai":
                named = {header: os.environ.get(name) for name, header in _OPENAI_HEADERS.items()}
                self._headers = {header: header_safe(value, header) for header, value in named.items() if value}
            self._headers |= {name.lower(): value for name, value in config.headers.items()}
        key = header_safe(api_key or "", f"The key in {self.key_source}")
        secrets = [key, *(value for name, value in self._headers.items() if _SECRET_NAME.search(name))]
        if key:
            self._headers |= key_headers(key, key_header)
        for server in self.servers:
            secrets += [server.login.partition(":")[2], _basic(server.login)]
            secrets += [value for name, value in parse_qsl(server.query) if _SECRET_NAME.search(name)]
        self._secrets = {secret.removeprefix("Bearer ") for secret in secrets}

    def _configured_key(
        self,
        provider: str,
        protocol: str,
        config: ProviderSettings,
        header: str,
        keyless: Callable[[], Credentials] | None,
    ) -> str | None:
        """The fixed key, if there is one. Otherwise this may set `credentials`."""
        if config.key_command and config.key_env:
            raise InputError(f"Give key_env or key_command under {table_of(provider)}, not both.")
        vendor = vendor_of(provider, protocol)
        variables = vendor.key_variables if vendor else ()
        if config.key_env:
            variables = (
                VENDORS["anthropic"].key_variables if config.key_env == "ANTHROPIC_API_KEY" else (config.key_env,)
            )
        for variable in () if config.key_command else variables:
            if (key := os.environ.get(variable, "")).strip():
                self.key_source = variable
                return key
        if config.key_command:
            self.credentials = KeyCommand(config.key_command, header, table_of(provider))
        elif keyless and not config.key_env:
            self.credentials = keyless()
        elif variables:
            raise InputError(
                f"The provider '{provider}' needs a key. Set the environment variable {' or '.join(variables)}, "
                "or use the model `echo` to try the job without one."
            )
        unset = f"key_env under {table_of(provider)}, which is not set"
        self.key_source = self.credentials.source if self.credentials else unset
        return None

    def headers(self, server: BaseUrl) -> dict[str, str]:
        return self._headers | {"authorization": f"Basic {_basic(server.login)}"} if server.login else self._headers

    def redact(self, text: str) -> str:
        secrets = self._secrets.union(self.credentials.secrets.copy() if self.credentials else ()) - {""}
        # A stand-in key such as "x" is hidden only as a whole word, or no message would be readable.
        patterns = [
            re.escape(secret) if len(secret) >= 8 else rf"(?<![\w-]){re.escape(secret)}(?![\w-])"
            for secret in sorted(secrets, key=len, reverse=True)
        ]
        return re.sub("|".join([*patterns, _KEY_SHAPE]), "[key]", text)


def _basic(login: str) -> str:
    return base64.b64encode(login.encode()).decode()
