"""What FANFOLD_REDIS_URL names: one address, or the Sentinels that know the primary's."""

from __future__ import annotations

import re
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from redis.connection import parse_url

from fanfold.core.errors import InputError

HostAndPort = tuple[str, int]

_SENTINEL_PORT = 26379
# An application's URL may have `decode_responses`, under which the store's bytes could not be read.
_IGNORED = ("connection_class", "max_connections", "decode_responses")
_PLAIN_FORM = "redis://HOST:6379/0"
_SENTINEL_FORM = "redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/NAME/0"


class Address(NamedTuple):
    scheme: str
    """redis, rediss or unix."""
    options: dict[str, Any]
    """Of a connection to the primary. Behind Sentinels, they lack its host and port."""
    name: str = ""
    """What the Sentinels call the primary."""
    sentinels: tuple[dict[str, Any], ...] = ()
    """The options of a connection to each."""

    @property
    def place(self) -> str:
        if self.sentinels:
            return f"Redis '{self.name}' of the Sentinels at {', '.join(map(_where, self.sentinels))}"
        return f"Redis at {_where(self.options)}"


def _where(options: dict[str, Any]) -> str:
    return options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"


def _options(url: str) -> dict[str, Any]:
    found = parse_url(url)  # type: ignore[no-untyped-call]
    return {name: value for name, value in found.items() if name not in _IGNORED}


def _plain(scheme: str, url: str) -> Address:
    """redis-py reads a mistyped database as 0, and a password that holds / ? or # as the way to localhost."""
    parts = urlsplit(url)
    is_cut = not parts.hostname and "@" in url.partition(parts.netloc or "//")[2]
    if scheme != "unix" and (is_cut or not re.fullmatch(r"/*\d*/*", parts.path)):
        raise ValueError
    return Address(scheme, _options(url))


def _with_sentinels(scheme: str, url: str) -> Address:
    head, _, query = url.partition("://")[2].partition("?")
    place, _, path = head.partition("/")
    login, at, hosts = place.rpartition("@")
    name, _, database = path.partition("/")
    if not name or name.isdigit() or "@" in path or scheme not in ("redis", "rediss"):
        raise ValueError
    options = _options(f"{scheme}://{login}{at}/{int(database or 0)}?{query}")
    # A Sentinel that asks for no password accepts any from its default user.
    password = options.pop("sentinel_password", options.get("password"))
    own = {"username": options.pop("sentinel_username", "default" if password else None), "password": password}
    own |= {key: value for key, value in options.items() if key.startswith("ssl_")}
    sentinels = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    if not all(each.hostname for each in sentinels):
        raise ValueError
    reached = tuple({**own, "host": each.hostname, "port": each.port or _SENTINEL_PORT} for each in sentinels)
    return Address(scheme, options, unquote(name), reached)


def read_address(url: str) -> Address:
    url = url.strip()
    scheme, plus, kind = url.partition("://")[0].lower().partition("+")
    try:
        if plus and kind == "sentinel":
            return _with_sentinels(scheme, url)
        return _plain(scheme, url)
    except ValueError:
        # The error itself may quote a part of the password.
        form = _SENTINEL_FORM if "sentinel" in (scheme, kind) else _PLAIN_FORM
        advice = " Percent-encode all but letters and digits in its password." if "@" in url else ""
        raise InputError(f"FANFOLD_REDIS_URL is not a Redis URL. It should look like {form}.{advice}") from None
