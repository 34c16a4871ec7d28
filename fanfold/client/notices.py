"""Telling a webhook that a job has ended or paused: at least once, and signed as Standard Webhooks describes."""

from __future__ import annotations

import asyncio
import base64
import binascii
import contextlib
import hmac
import json
import logging
import os
import secrets
import time

import httpx

from fanfold.client.status import read_status
from fanfold.core import codec
from fanfold.core.errors import InputError, JobNotFound, StoreError
from fanfold.core.settings import Webhook
from fanfold.engine.host.duties import Duty
from fanfold.store.interface import Store

_NOTICES, _STATE = "notices", "webhook"
_LOOK_SECONDS, _TURN_SECONDS, _CLOSING_SECONDS = 0.25, 3.0, 5.0
_ANSWER_SECONDS = 15
_MOST_AT_ONCE = 8
_LONGEST_BACKOFF, _GIVE_UP_SECONDS = 900, 3 * 86_400
# The store lists every end, also while there is no webhook. A new one hears only of those just before it.
_JUST_BEFORE_SECONDS = 300
# A paused or cancelled job may still have calls in flight. The notice waits this long for their cost.
_SETTLING_SECONDS = 30

log = logging.getLogger("fanfold")


def _signing_key(variable: str) -> bytes:
    if not (secret := os.environ.get(variable, "").strip()):
        shown = variable if variable.isidentifier() and variable.isupper() else "the variable that secret_env names"
        raise InputError(f"The webhook needs a secret to sign with. Set {shown} to a long random text.")
    if not secret.startswith("whsec_"):
        return os.fsencode(secret)
    try:
        return base64.b64decode(secret.removeprefix("whsec_").rstrip("=") + "==")
    except (binascii.Error, ValueError):
        raise InputError("The webhook's secret starts with whsec_, so the rest of it must be base64.") from None


def _address(url: str) -> httpx.URL:
    """No message repeats it, since many such addresses hold a secret."""
    with contextlib.suppress(httpx.InvalidURL):
        address = httpx.URL(url.strip())
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16:
            return address
    raise InputError("webhook.url must be an address such as https://example.com/hooks/fanfold.")


class Notifier:
    def __init__(self, store: Store, webhook: Webhook) -> None:
        self._store = store
        self._address = _address(webhook.url)
        self._key = _signing_key(webhook.secret_env)
        self._id = secrets.token_hex(6)
        self._http: httpx.AsyncClient | None = None
        self._watching: asyncio.Task[None] | None = None
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._due: dict[tuple[str, bytes], float] = {}
        """When each known notice is next tried. The store has the truth, which this saves asking for."""

    def start(self) -> None:
        """Deliver in the background until `close`."""
        self._watching = self._watching or asyncio.create_task(self.watch())

    async def watch(self) -> None:
        """Deliver until cancelled, whenever it is this process's turn."""

        async def look() -> None:
            try:
                await self._look()
            except StoreError as error:
                log.debug("Notices wait for the store: %s", error)

        try:
            await Duty(look, _LOOK_SECONDS).keep()
        finally:
            for task in self._sending.values():
                task.cancel()

    async def close(self) -> None:
        """Stay a few seconds for the notices that are due by then. The rest are left to the next process."""
        self.start()
        assert self._watching is not None
        deadline = time.time() + _CLOSING_SECONDS
        with contextlib.suppress(StoreError):
            while not self._watching.done() and time.time() < deadline and await self._has_notice_due(deadline):
                await self._look()
                await asyncio.sleep(0.02)
        self._watching.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._watching
        with contextlib.suppress(StoreError):
            await self._store.take_turn(_NOTICES, self._id, 0)
        if self._http:
            await self._http.aclose()

    async def _has_notice_due(self, by: float) -> bool:
        async for notice in self._store.scan_records(_NOTICES):
            if (await self._tries(*notice))[1] < by:
                return True
        return False

    async def _look(self) -> None:
        for job, task in list(self._sending.items()):
            if task.done():
                del self._sending[job]
                task.result()
        if not await self._store.take_turn(_NOTICES, self._id, _TURN_SECONDS):
            return
        since = await self._configured_since()
        self._due = {notice: self._due.get(notice, 0.0) async for notice in self._store.scan_records(_NOTICES)}
        old = {notice for notice in self._due if float(notice[1]) < since - _JUST_BEFORE_SECONDS}
        await asyncio.gather(*(self._drop(*notice) for notice in old))
        waiting = (notice for notice, due in self._due.items() if due <= time.time() and notice not in old)
        for job, stamp in sorted(waiting, key=lambda notice: (self._due[notice], float(notice[1]))):
            if job not in self._sending:
                sending = [task for task in self._sending.values() if not task.done()]
                if len(sending) >= _MOST_AT_ONCE:
                    return
                self._sending[job] = asyncio.create_task(self._deliver(job, stamp))

    async def _configured_since(self) -> float:
        while not (since := await self._store.get_record(_STATE, "since")):
            await self._store.put_record(_STATE, "since", repr(time.time()).encode(), replacing=b"")
        return float(since)

    async def _tries(self, job: str, stamp: bytes) -> tuple[int, float]:
        """How often a notice has failed, and when it is next due."""
        stored = await self._store.get_record(_STATE, "tries", job=job)
        of_stamp, failures, due = codec.decode(stored) if stored else (b"", 0, 0.0)
        return (failures, due) if of_stamp == stamp else (0, 0.0)

    async def _drop(self, job: str, stamp: bytes) -> None:
        """A later notice of the same job stays."""
        await self._store.put_record(_NOTICES, job, b"", replacing=stamp)

    async def _deliver(self, job: str, stamp: bytes) -> None:
        failures, self._due[job, stamp] = await self._tries(job, stamp)
        if self._due[job, stamp] > time.time():
            return None
        try:
            status = await read_status(self._store, job)
        except JobNotFound:
            return await self._drop(job, stamp)
        if status.status in ("queued", "running") or await self._store.get_record(_NOTICES, job) != stamp:
            # It has gone on since, and its next end has a notice of its own.
            return await self._drop(job, stamp)
        age, where = time.time() - float(stamp), {"where": {"job": job}}
        if status.metadata["inFlight"] and age < _SETTLING_SECONDS:
            self._due[job, stamp] = time.time() + _LOOK_SECONDS
            return None
        body = json.dumps(status.to_json(), default=str).encode()
        if not (problem := await self._post(f"msg_{job}_{round(float(stamp) * 1e6)}", body)):
            return await self._drop(job, stamp)
        if age > _GIVE_UP_SECONDS:
            log.error(
                "The webhook at %s %s. After three days, this is given up.", self._address.host, problem, extra=where
            )
            return await self._drop(job, stamp)
        pause = min(2 ** min(failures, 20), _LONGEST_BACKOFF)
        self._due[job, stamp] = due = time.time() + pause
        await self._store.put_record(_STATE, "tries", codec.encode([stamp, failures + 1, due]), job=job)
        log.warning("The webhook at %s %s. It is due again in %s s.", self._address.host, problem, pause, extra=where)

    async def _post(self, message_id: str, body: bytes) -> str:
        """What went wrong, or nothing."""
        now = str(int(time.time()))
        signature = base64.b64encode(hmac.digest(self._key, f"{message_id}.{now}.".encode() + body, "sha256")).decode()
        headers = {"webhook-id": message_id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
        headers |= {"content-type": "application/json", "user-agent": "fanfold"}
        try:
            self._http = self._http or httpx.AsyncClient(follow_redirects=False, timeout=None)
            request = self._http.stream("POST", self._address, content=body, headers=headers)
            async with asyncio.timeout(_ANSWER_SECONDS), request as answer:
                redirect = ", and redirects are not followed" * answer.is_redirect
                return "" if answer.is_success else f"answered {answer.status_code}{redirect}"
        except TimeoutError:
            return f"did not answer in {_ANSWER_SECONDS} s"
        except (httpx.HTTPError, OSError) as error:
            return f"could not be reached ({str(error) or type(error).__name__})"
