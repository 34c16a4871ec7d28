"""Giving a command its client. The client is imported only then, so that help is shown quickly."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from fanfold.cli.console import Result, run_async

if TYPE_CHECKING:
    from fanfold.client.connection import AsyncClient


def with_client(work: Callable[[AsyncClient], Awaitable[Result]]) -> Result:
    from fanfold.cli.logs import show_logs
    from fanfold.client.connection import AsyncClient

    async def connected() -> Result:
        async with AsyncClient() as client:
            return await work(client)

    show_logs()
    return run_async(connected())
