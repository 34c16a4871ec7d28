"""The dashboard's files. Their addresses change with their content, so a browser fetches them once, and together."""

from __future__ import annotations

import hashlib
from pathlib import Path

from fastapi import FastAPI, Response
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_STATIC = Path(__file__).with_name("static")


class _Stamped(StaticFiles):
    def __init__(self, stamp: str) -> None:
        super().__init__(directory=_STATIC)
        self._stamp = stamp

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        # A page that was opened before an upgrade is served too, but must not keep what it gets.
        if scope["path_params"]["stamp"] == self._stamp:
            response.headers["cache-control"] = "max-age=31536000, immutable"
        return response


def _index(stamp: str) -> str:
    """Without the links, each module would be asked for only once the one that imports it had come."""
    modules = sorted(path.relative_to(_STATIC) for path in _STATIC.rglob("*.js") if path.parent.name != "vendor")
    links = "".join(f'  <link rel="modulepreload" href="static/{path.as_posix()}">\n  ' for path in modules)
    page = (_STATIC / "index.html").read_text(encoding="utf-8").replace("</head>", f"{links}</head>")
    return page.replace('"static/', f'"static/at/{stamp}/')


def add_pages(app: FastAPI) -> None:
    contents = (path.read_bytes() for path in sorted(_STATIC.rglob("*")) if path.is_file())
    stamp = hashlib.sha256(b"".join(contents)).hexdigest()[:12]
    index = _index(stamp)

    async def dashboard() -> Response:
        return HTMLResponse(index)

    for path in ("/", "/docs"):
        app.add_api_route(path, dashboard, include_in_schema=False)
    app.mount("/static/at/{stamp}", _Stamped(stamp))
    app.mount("/static", StaticFiles(directory=_STATIC))
