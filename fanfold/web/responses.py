"""How answers and refusals go out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from starlette.responses import JSONResponse

from fanfold.documents.write import to_json


class Json(JSONResponse):
    """Encoded as results files are, since a model may write half a character or a number of any size."""

    def render(self, content: Any) -> bytes:
        return to_json(content) + b"\n"


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json({"error": message}, status, headers)
