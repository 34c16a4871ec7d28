"""Calls in flight, from receipt to response. A reset starts a new Traffic, so stragglers cannot touch its bill."""

import asyncio
import time

from aiohttp import web

from tests.provider.account import Account
from tests.provider.behaviour import UNREPORTED_FAULTS
from tests.provider.calls import Refusal
from tests.provider.wire import error_response, json_response, read_json


class Traffic:
    def __init__(self):
        self.account = Account()
        self._pass_before_holding = None
        self._held = []
        self._waiters = []

    async def serve(self, protocol, request):
        body = await read_json(request)
        route = {"model": request.match_info.get("model"), "denial": protocol.denial(request, await request.read())}
        verdict, tallies = self.account.receive(protocol, request.raw_path, request.headers, body, **route)
        for tally in tallies:
            tally.in_flight += 1
            tally.peak_in_flight = max(tally.peak_in_flight, tally.in_flight)
        answered = False
        try:
            await self._linger(verdict, tallies)
            response = await self._respond(protocol, request, verdict, body)
            answered = verdict.fault != "drop"
            return response
        finally:
            now = time.time()
            for tally in tallies:
                tally.in_flight -= 1
                tally.unreported += bool(verdict.reply) and (not answered or verdict.fault in UNREPORTED_FAULTS)
                if answered:
                    tally.answered += 1
                    tally.last_answered_at = now
            self.notify()

    async def _linger(self, verdict, tallies):
        if self._pass_before_holding:
            self._pass_before_holding -= 1
        elif self._pass_before_holding == 0:
            verdict.hold = True
        if verdict.hold:
            await self._hold_call(tallies)
        self.notify()
        if verdict.delay:
            await asyncio.sleep(verdict.delay)
        if verdict.fault == "hang":
            await asyncio.Event().wait()

    async def _hold_call(self, tallies):
        gate = asyncio.get_running_loop().create_future()
        self._held.append(gate)
        for tally in tallies:
            tally.held += 1
        self.notify()
        try:
            await gate
        finally:
            for tally in tallies:
                tally.held -= 1

    async def _respond(self, protocol, request, verdict, body):
        headers = {protocol.request_id_header: f"req_{verdict.number}", **verdict.headers}
        if verdict.refusal:
            return error_response(protocol, verdict.refusal, headers)
        if protocol.streams or body.get("stream"):
            response = web.StreamResponse(headers={**headers, "content-type": protocol.stream_type})
            await response.prepare(request)
            events = protocol.events(verdict, body)
            for event in events[: len(events) // 2] if verdict.fault == "drop" else events:
                await response.write(event)
        elif verdict.fault == "stream_error":
            # With no stream to break, the failure goes in the body of a 200, as gateways report it.
            response = json_response(
                protocol.error(Refusal(502, "The model failed midway.", code=502))[1], 200, headers
            )
        else:
            data = protocol.response(verdict, body)
            if verdict.fault == "no_usage":
                del data[protocol.usage_field]
            response = json_response(data, 200, headers | protocol.reply_headers(verdict))
        if verdict.fault == "drop" and request.transport:
            request.transport.close()
        return response

    def hold(self, after):
        self._pass_before_holding = after

    def release(self, count):
        if count is None:
            self._pass_before_holding = None
        waiting = [gate for gate in self._held if not gate.done()]
        released = waiting[:count]
        self._held = waiting[len(released) :]
        for gate in released:
            gate.set_result(None)

    async def wait_for(self, counts, key, idle, timeout):
        bill = self.account.bill

        def reached():
            tally = bill if key is None else bill.by_key.get(key)
            if tally is None or (idle and tally.in_flight):
                return False
            return all(getattr(bill if name == "batches" else tally, name) >= count for name, count in counts.items())

        waiter = (reached, asyncio.get_running_loop().create_future())
        self._waiters.append(waiter)
        self.notify()
        try:
            done, _ = await asyncio.wait([waiter[1]], timeout=timeout)
        finally:
            self._waiters.remove(waiter)
        return {"reached": bool(done), "bill": bill}

    def notify(self):
        for reached, future in self._waiters:
            if not future.done() and reached():
                future.set_result(None)
