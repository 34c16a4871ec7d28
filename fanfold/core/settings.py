"""Settings: flags first, then the environment (FANFOLD_*), then fanfold.toml."""

from __future__ import annotations

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import platformdirs
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from fanfold.core.errors import InputError, explain


def _as_list(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Names = Annotated[list[str], NoDecode, BeforeValidator(_as_list)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Price = Annotated[float, Field(ge=0, le=100_000, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Limits(_Table):
    """Requests and tokens a minute, and calls in flight, for one model of one account across the fleet."""

    rpm: Positive | None = None
    tpm: Positive | None = None
    concurrency: Annotated[int, Field(gt=0)] | None = None


class Prices(_Table):
    """US dollars per million tokens. Cache reads and writes cost the same as input unless given."""

    input: Price
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None
    cache_write_1h: Price | None = None


Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
Structured = Literal["schema", "json", "prompt"]


class Accepts(_Table):
    """What a model accepts, where fanfold's own table is wrong or silent."""

    sampling: bool | Literal["unless-reasoning"] | None = None
    thinking: Literal["effort", "adaptive", "budget", "none"] | None = None
    efforts: Annotated[list[Effort], Field(min_length=1)] | None = None
    reasons: bool | None = None
    """Whether it reasons when no effort is given."""
    responses: Literal["never", "tools", "always"] | None = None
    """When a model of OpenAI's protocol needs Responses."""
    cache_marks: bool | None = None
    logprobs: bool | None = None


class ModelSettings(Limits):
    prices: Prices | None = None
    accepts: Accepts = Accepts()
    structured: Structured | None = None
    """How JSON is asked for: by an enforced schema, by JSON mode with the schema in the prompt, or by the prompt."""


def _variable_name(name: str) -> str:
    # Messages repeat this name, so a key pasted here must not get through.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[A-Za-z_][A-Za-z0-9_]{0,29}", name):
        raise ValueError("give the name of the environment variable that holds the key, not the key")
    return name


PLACE = r"^[a-z0-9-]{1,40}$"
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]


class ProviderSettings(ModelSettings):
    """What it has in common with a model's table holds for each model that does not say otherwise."""

    protocol: str | None = None
    """By default a built-in provider's own, else "openai"."""
    base_url: Names = Field(default_factory=list)
    key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    """The environment variable that holds the key."""
    key_command: Annotated[str | list[str], Field(min_length=1)] | None = Field(default=None, repr=False)
    """Prints a token. A text is run by the shell."""
    region: Annotated[str, Field(pattern=PLACE)] | None = None
    project: str | None = None
    transport: Literal["fanfold", "httpx"] = "fanfold"
    key_header: HeaderName | None = None
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    timeout: Positive = 600.0
    batch: bool | None = None
    """Whether it has its protocol's Batch API. By default only OpenAI and Anthropic do."""
    most_embedded: Annotated[int, Field(gt=0)] | None = None
    """The texts that one request may embed."""
    models: dict[str, ModelSettings] = Field(default_factory=dict)

    def limits_of(self, model: str) -> Limits:
        own = self.models.get(model, self)
        return Limits(rpm=own.rpm or self.rpm, tpm=own.tpm or self.tpm, concurrency=own.concurrency or self.concurrency)

    def prices_of(self, model: str) -> Prices | None:
        return self.models.get(model, self).prices or self.prices


class Webhook(_Table):
    url: str
    secret_env: str = "FANFOLD_WEBHOOK_SECRET"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FANFOLD_", env_ignore_empty=True, extra="forbid")

    redis_url: SecretStr | None = None
    blob_url: SecretStr | None = None
    """An object store, for large values and for rows that have ended."""
    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("fanfold"))
    namespace: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")] = "fanfold"
    """Prefixes every Redis key and queue, so that two deployments can share one Redis."""
    plugins: Names = Field(default_factory=list)
    """Modules or .py files that register workflows, agents and tools."""
    fetch_hosts: Names = Field(default_factory=list)
    """The hosts that a graph may fetch from on a worker or through the HTTP API."""
    providers: dict[str, ProviderSettings] = Field(default_factory=dict)
    lease_seconds: Positive = 10.0
    grace_seconds: Positive = 25.0
    outage_seconds: Positive = 900.0
    retention_days: Positive = 30.0
    cache_megabytes: Positive = 256.0
    cache_days: Positive = 30.0
    log_level: Annotated[Literal["debug", "info", "warning", "error"] | None, BeforeValidator(_lower)] = None
    log_json: bool = False
    api_token: SecretStr | None = None
    webhook: Webhook | None = None


def _settings_file() -> Path | None:
    if named := os.environ.get("FANFOLD_CONFIG"):
        return Path(named)
    places = (Path("fanfold.toml"), platformdirs.user_config_path("fanfold") / "fanfold.toml")
    return next((path for path in places if path.exists()), None)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot read the settings file: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: the settings file is not in the UTF-8 encoding. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from error


def load_settings(**flags: Any) -> Settings:
    """Read the settings. A flag that is None counts as not given."""
    path = _settings_file()
    given = _read_file(path) if path else {}
    given |= EnvSettingsSource(Settings)()
    given |= {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**given)
    except ValidationError as error:
        known = [key for table in (Settings, ProviderSettings, Prices, Webhook) for key in table.model_fields]
        source = f"{path} or a FANFOLD_ variable" if path else "A FANFOLD_ variable"
        raise InputError(f"{source}: {explain(error, known)}") from None
