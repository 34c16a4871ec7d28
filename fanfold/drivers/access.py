"""Where a provider is and how to be let in: base URLs, the key, and the headers that carry it."""

from __future__ import annotations

import base64
import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from fanfold.core.errors import InputError
from fanfold.core.settings import ProviderSettings

VENDOR_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_OPENAI_HEADERS = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}
_ENDPOINTS = ("/chat/completions", "/v1/messages")
_SECRET_NAME = re.compile("key|token|secret|auth|password|sig", re.IGNORECASE)
# Providers also quote a wrong key with its middle starred out.
_KEY_SHAPE = r"\bsk-[\w*.-]{8,}"


@dataclass(frozen=True)
class Server:
    base: str
    """Without credentials, a query or a final slash: fit to be shown and stored."""
    query: str = field(repr=False)
    login: str = field(repr=False)

    def url(self, path: str) -> str:
        return f"{self.base}{path}{'&' if '?' in path else '?'}{self.query}" if self.query else self.base + path


def parse_server(url: str, origin: str) -> Server:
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
    return Server(f"{parts.scheme}://{host.lower()}{path}", parts.query, unquote(login))


def configured_servers(provider: str, config: ProviderSettings) -> list[Server]:
    variable = f"{provider.upper()}_BASE_URL"
    if provider in VENDOR_URLS and (url := os.environ.get(variable, "").strip()):
        return [parse_server(url, variable)]
    if urls := config.base_url or ([VENDOR_URLS[provider]] if provider in VENDOR_URLS else []):
        return [parse_server(url, f"providers.{provider}.base_url") for url in urls]
    raise InputError(
        f"The provider '{provider}' has no base_url. Add one under [providers.{provider}] in fanfold.toml."
    )


class Access:
    """A `base_url` given by the caller gets the caller's `api_key` or none, and no configured header."""

    def __init__(
        self, provider: str, protocol: str, config: ProviderSettings, base_url: str | None, api_key: str | None
    ) -> None:
        self.key_source = "the api_key argument"
        self._headers: dict[str, str] = {}
        key_header = "x-api-key" if protocol == "anthropic" else "authorization"
        if base_url:
            self.servers = [parse_server(base_url, "The base URL")]
        else:
            self.servers = configured_servers(provider, config)
            key_header = (config.key_header or key_header).lower()
            if not api_key:
                api_key, key_header = self._configured_key(provider, config, key_header)
            if provider == "openai":
                named = {header: os.environ.get(name) for name, header in _OPENAI_HEADERS.items()}
                self._headers = {header: _header_safe(value, header) for header, value in named.items() if value}
            self._headers |= {name.lower(): value for name, value in config.headers.items()}
        key = _header_safe(api_key or "", f"The key in {self.key_source}")
        secrets = [key, *(value for name, value in self._headers.items() if _SECRET_NAME.search(name))]
        if key:
            self._headers[key_header] = f"Bearer {key}" if key_header == "authorization" else key
        for server in self.servers:
            secrets += [server.login.partition(":")[2], _basic(server.login)]
            secrets += [value for name, value in parse_qsl(server.query) if _SECRET_NAME.search(name)]
        self._secrets = sorted({secret.removeprefix("Bearer ") for secret in secrets} - {""}, key=len, reverse=True)

    def _configured_key(self, provider: str, config: ProviderSettings, header: str) -> tuple[str | None, str]:
        variable = config.key_env or (f"{provider.upper()}_API_KEY" if provider in VENDOR_URLS else None)
        if variable is None:
            self.key_source = f"key_env under [providers.{provider}] in fanfold.toml, which is not set"
            return None, header
        self.key_source = variable
        if (key := os.environ.get(variable, "")).strip():
            return key, header
        if variable == "ANTHROPIC_API_KEY" and (token := os.environ.get("ANTHROPIC_AUTH_TOKEN")):
            self.key_source = "ANTHROPIC_AUTH_TOKEN"
            return token, "authorization"
        raise InputError(
            f"The provider '{provider}' needs a key. Set the environment variable {variable}, "
            "or use the model `echo` to try the job without one."
        )

    def headers(self, server: Server) -> dict[str, str]:
        return self._headers | {"authorization": f"Basic {_basic(server.login)}"} if server.login else self._headers

    def redact(self, text: str) -> str:
        # A stand-in key such as "x" is hidden only as a whole word, or no message would be readable.
        patterns = [
            re.escape(secret) if len(secret) >= 8 else rf"(?<![\w-]){re.escape(secret)}(?![\w-])"
            for secret in self._secrets
        ]
        return re.sub("|".join([*patterns, _KEY_SHAPE]), "[key]", text)


def _basic(login: str) -> str:
    return base64.b64encode(login.encode()).decode()


def _header_safe(value: str, what: str) -> str:
    value = value.strip(" \t")
    if "\n" in value or "\r" in value:
        raise InputError(f"{what} contains a line break. Set it again without one.")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{what} contains a character that is not printable ASCII, such as a curly quote. Retype it.")
    return value
