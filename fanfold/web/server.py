"""The server's life: listening, serving, and stopping with nothing lost."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterator

import uvicorn

from fanfold.core.errors import InputError
from fanfold.core.settings import Settings
from fanfold.web.app import create_app
from fanfold.web.guard import is_loopback
from fanfold.web.service import Service

log = logging.getLogger("fanfold")


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again on its way out, before the jobs have drained."""
        yield


def _token(settings: Settings) -> str | None:
    if settings.api_token is None:
        return None
    token = settings.api_token.get_secret_value().strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError("FANFOLD_API_TOKEN must be printable ASCII and not blank. Make one with: openssl rand -hex 32")
    return token


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from None


async def serve(stop: asyncio.Event, *, host: str, port: int, most_body_bytes: int, stall_seconds: float) -> None:
    """Serve until `stop` is set, then let requests and calls in flight finish."""
    async with Service() as service:
        token = _token(service.settings)
        if not token and not is_loopback(host):
            raise InputError(
                f"Anyone who can reach {host} could spend your money, so listening there needs a token. "
                "Set FANFOLD_API_TOKEN, for example to the output of: openssl rand -hex 32"
            )
        for warning in await service.warnings():
            log.warning("%s", warning)
        config = uvicorn.Config(
            create_app(service, token=token, most_body_bytes=most_body_bytes, stall_seconds=stall_seconds),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=max(1, int(service.settings.grace_seconds)),
        )
        with _listen(host, port) as listener:
            address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            where = "on the workers" if service.on_cluster else "in this process"
            log.info("Serving on %s (jobs run %s).", address, where)
            await _run(_Uvicorn(config), listener, service, stop)


async def _run(server: _Uvicorn, listener: socket.socket, service: Service, stop: asyncio.Event) -> None:
    serving = asyncio.create_task(server.serve([listener]))
    tasks = [serving, asyncio.create_task(service.keep_up()), asyncio.create_task(stop.wait())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        server.should_exit = True
        await asyncio.gather(serving, service.hosting.drain(service.settings.grace_seconds))
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        # The time for draining is used up, or the user has asked twice.
        service.settings = service.settings.model_copy(update={"grace_seconds": 0})
