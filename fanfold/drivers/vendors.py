"""The providers that need no table: where each is, and the variables that its own SDK reads."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from fanfold.core.errors import InputError
from fanfold.core.settings import PLACE, ProviderSettings


class Vendor(NamedTuple):
    url: Callable[[ProviderSettings], str]
    url_variable: str
    key_variables: tuple[str, ...]
    listed_as: str
    """Its name in the price list."""


def need_extra(extra: str, what: str, *modules: str) -> None:
    try:
        found = all(map(importlib.util.find_spec, modules))
    except ModuleNotFoundError:
        found = False
    if not found:
        raise InputError(f"{what} needs the extra '{extra}'. In a clone of fanfold, run: pip install \".[{extra}]\"")


def _place(*variables: str) -> str | None:
    """These go into host names and paths, so they are held to what the settings allow."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not re.fullmatch(PLACE, value):
                raise InputError(f"{variable} may hold only lower-case letters, digits and hyphens.")
            return value
    return None


def aws_region(config: ProviderSettings) -> str:
    region = config.region or _place("AWS_REGION", "AWS_DEFAULT_REGION")
    if not region:
        raise InputError("Bedrock needs a region. Set AWS_REGION, or `region` in its table in fanfold.toml.")
    return region


def google_location(config: ProviderSettings) -> str:
    return config.region or _place("GOOGLE_CLOUD_LOCATION") or "global"


def google_project(config: ProviderSettings) -> str:
    project = config.project or os.environ.get("GOOGLE_CLOUD_PROJECT", "").strip()
    if not project:
        raise InputError("Vertex needs a project. Set GOOGLE_CLOUD_PROJECT, or `project` in its table in fanfold.toml.")
    return project


def _bedrock_url(config: ProviderSettings) -> str:
    return f"https://bedrock-runtime.{aws_region(config)}.amazonaws.com"


def _vertex_url(config: ProviderSettings) -> str:
    location = google_location(config)
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


VENDORS = {
    "openai": Vendor(lambda _: "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "openai"),
    "anthropic": Vendor(
        lambda _: "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "anthropic",
    ),
    "gemini": Vendor(
        lambda _: "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "google",
    ),
    "vertex": Vendor(_vertex_url, "GOOGLE_VERTEX_BASE_URL", (), "google"),
    "bedrock": Vendor(_bedrock_url, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ("AWS_BEARER_TOKEN_BEDROCK",), "aws"),
}
CLOUDS = ("gemini", "vertex", "bedrock")
"""Vendors whose protocols few others speak, so that naming the protocol says where the provider is."""


def protocol_of(provider: str, config: ProviderSettings) -> str:
    # A table that gives a cloud's name to a URL means that cloud's imitation of OpenAI, or a gateway.
    is_own = provider in CLOUDS and config.base_url and not (config.region or config.project)
    return config.protocol or (provider if provider in VENDORS and not is_own else "openai")


def vendor_of(provider: str, protocol: str) -> Vendor | None:
    """The vendor whose variables a provider reads. One of any other name gets no vendor's key."""
    return VENDORS.get(provider) if provider not in CLOUDS or provider == protocol else None
