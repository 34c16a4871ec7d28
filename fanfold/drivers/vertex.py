"""Gemini and Claude as Vertex serves them: under a project, to Google's credentials."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import quote

from fanfold.core.messages import Reply, Request
from fanfold.core.settings import ProviderSettings
from fanfold.core.usage import Usage
from fanfold.drivers import schemas, wire
from fanfold.drivers.anthropic import AnthropicDriver
from fanfold.drivers.cloud_credentials import GoogleCredentials
from fanfold.drivers.embeddings import embedded
from fanfold.drivers.gemini import GeminiDriver, version_for
from fanfold.drivers.remote import Billing, RemoteDriver
from fanfold.drivers.streams import given
from fanfold.drivers.vendors import google_location, google_project


def open_vertex(model: str, **arguments: Any) -> RemoteDriver:
    return (ClaudeOnVertex if model.startswith("claude") else GeminiOnVertex)(model, **arguments)


def _credentials(config: ProviderSettings) -> GoogleCredentials:
    return GoogleCredentials()


def _address(driver: RemoteDriver, version: str, publisher: str) -> str:
    """A tuned model is named endpoints/NUMBER."""
    server, model = driver.servers[0], quote(driver.model, safe="/@")
    resource = model if model.startswith(("endpoints/", "publishers/")) else f"publishers/{publisher}/models/{model}"
    if "/projects/" in server:
        return f"/{resource}"
    place = f"projects/{quote(google_project(driver.config), safe=':')}/locations/{google_location(driver.config)}"
    return f"{version_for(server, version)}/{place}/{resource}"


class GeminiOnVertex(GeminiDriver):
    protocol = "vertex"
    key_header = "authorization"
    keyless = _credentials
    most_embedded_tokens = 15_000

    def _prepare(self) -> None:
        self._address = _address(self, "/v1beta1", "google")
        self._predicts = "gemini" not in self.model

    def _path(self, request: Request, *, streaming: bool) -> str:
        if request.embed is not None and self._predicts:
            return f"{self._address}:predict"
        return super()._path(request, streaming=streaming)

    def _embedding_body(self, texts: list[str], dimensions: int | None) -> dict[str, Any]:
        # Otherwise the end of a long text would be dropped without a word.
        config = given({"autoTruncate": False, "outputDimensionality": dimensions})
        if self._predicts:
            return {"instances": [{"content": text} for text in texts], "parameters": config}
        return {"requests": [{"content": {"parts": [{"text": text}]}, "embedContentConfig": config} for text in texts]}

    def _usage(self, response: Any) -> tuple[Usage | None, Billing]:
        if type(response) is not dict or type(response.get("predictions")) is not list:
            return super()._usage(response)
        found = [wire.table(wire.table(each, "embeddings"), "statistics") for each in response["predictions"]]
        counts = [wire.tokens(each, "token_count") for each in found]
        return None if None in counts else Usage(sum(filter(None, counts))), None

    def _reply(self, response: Any, request: Request) -> Reply:
        if request.embed is not None and self._predicts:
            return embedded([each["embeddings"]["values"] for each in response["predictions"]], len(request.embed))
        return super()._reply(response, request)


class ClaudeOnVertex(AnthropicDriver):
    protocol = "vertex"
    key_header = "authorization"
    keyless = _credentials
    protocol_headers: ClassVar[Mapping[str, str]] = {}
    batches_type = None

    def _prepare(self) -> None:
        self._address = _address(self, "/v1", "anthropic")

    def _path(self, request: Request, *, streaming: bool) -> str:
        return f"{self._address}:{'streamRawPredict' if streaming else 'rawPredict'}"

    def _body(self, request: Request, options: Mapping[str, Any], schema: schemas.Adapted | None) -> dict[str, Any]:
        body = super()._body(request, options, schema)
        del body["model"]
        return {"anthropic_version": "vertex-2023-10-16", **body}
