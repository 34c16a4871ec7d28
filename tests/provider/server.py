"""The provider's two ports: the vendors' routes on one, the handle's commands on the other."""

import socket
from functools import partial

from aiohttp import web

from tests.provider import anthropic_batches, bedrock_protocol, gemini_protocol, openai_batches
from tests.provider.anthropic_protocol import MESSAGES, MESSAGES_ON_VERTEX
from tests.provider.batches import Batches
from tests.provider.calls import Refusal
from tests.provider.openai_protocol import CHAT, EMBEDDINGS
from tests.provider.responses_protocol import RESPONSES
from tests.provider.traffic import Traffic
from tests.provider.wire import error_response, json_response, read_json

MODEL_ROUTES = {
    "/v1/chat/completions": CHAT,
    "/openai/v1/chat/completions": CHAT,
    "/openai/deployments/{name}/chat/completions": CHAT,
    "/v1/embeddings": EMBEDDINGS,
    "/v1/responses": RESPONSES,
    "/v1/messages": MESSAGES,
    **gemini_protocol.ROUTES,
    **bedrock_protocol.ROUTES,
    "/v1/projects/{project}/locations/{place}/publishers/anthropic/models/{model}:{_:(raw|streamRaw)Predict}": (
        MESSAGES_ON_VERTEX
    ),
}


class Server:
    async def start(self, port):
        self._traffic = Traffic()
        self._batches = Batches(self._traffic)
        # This socket never listens. It keeps the port from being given to anyone else during an outage.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(port))
        self._reservation.bind(("127.0.0.1", port))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._port = self._reservation.getsockname()[1]

        app = web.Application(client_max_size=256 * 2**20)
        for path, protocol in MODEL_ROUTES.items():
            app.router.add_post(path, partial(self._serve_model, protocol))
        for protocol, routes in ((CHAT, openai_batches.ROUTES), (MESSAGES, anthropic_batches.ROUTES)):
            for method, path, handler in routes:
                app.router.add_route(method, path, partial(self._serve_batch, protocol, handler))
        app.router.add_post("/token", gemini_protocol.grant_token)
        self._runner, self._site = web.AppRunner(app, access_log=None, handler_cancellation=True), None
        await self._runner.setup()
        await self._listen()

        control = web.Application(client_max_size=256 * 2**20)
        control.router.add_post("/{command}", self._control)
        self._control_runner = web.AppRunner(control, access_log=None, handler_cancellation=True)
        await self._control_runner.setup()
        await web.TCPSite(self._control_runner, "127.0.0.1", 0).start()
        return {"port": self._port, "controlPort": self._control_runner.addresses[0][1]}

    async def _serve_model(self, protocol, request):
        return await self._traffic.serve(protocol, request)

    async def _serve_batch(self, protocol, handler, request):
        try:
            self._traffic.account.authorise(protocol, request.headers)
            return await handler(self._batches, request)
        except Refusal as refusal:
            return error_response(protocol, refusal)

    async def _control(self, request):
        arguments, traffic, batches = await read_json(request), self._traffic, self._batches
        immediate = {
            "configure": lambda **changes: traffic.account.configure(changes),
            "bill": lambda: traffic.account.bill,
            "requests": lambda: traffic.account.received,
            "hold": traffic.hold,
            "release": traffic.release,
            "batches": self._list_batches,
            "kept": lambda: [
                *batches.files,
                *(one.id for one in batches.all.values() if one.protocol is MESSAGES and not one.deleted),
            ],
            "running_batches": batches.running,
            "adopt_batches": partial(batches.adopt, {CHAT.name: CHAT, MESSAGES.name: MESSAGES}),
            "finish_batches": lambda: [batches.finish(batch) for batch in batches.all.values()],
            "hold_batch_creation": batches.creation_open.clear,
            "release_batch_creation": batches.creation_open.set,
        }
        awaited = {
            "reset": self._reset,
            "wait_for": traffic.wait_for,
            "listen": self._listen,
            "stop_listening": self._stop_listening,
        }
        command = request.match_info["command"]
        if command in immediate:
            return json_response(immediate[command](**arguments))
        return json_response(await awaited[command](**arguments))

    def _list_batches(self):
        return [
            {"id": batch.id, "protocol": batch.protocol.name, "state": batch.state, "custom_ids": list(batch.requests)}
            for batch in self._batches.all.values()
        ]

    async def _reset(self):
        self._traffic.release(None)
        self._batches.creation_open.set()
        self._traffic = Traffic()
        self._batches = Batches(self._traffic)
        await self._listen()

    async def _listen(self):
        if self._site is None:
            self._site = web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=8192, reuse_port=True)
            await self._site.start()

    async def _stop_listening(self):
        if self._site is not None:
            site, self._site = self._site, None
            await site.stop()
            for connection in self._runner.server.connections:
                if connection.transport:
                    connection.transport.abort()
