"""`delay_proxy.py PORT MILLISECONDS` adds that much to each round trip to a loopback port, and prints its own port."""

import asyncio
import contextlib
import sys

import uvloop


async def forward(reader, writer, seconds):
    """Reading goes on while earlier data waits, so the link is long but not narrow."""
    loop, on_the_way = asyncio.get_running_loop(), asyncio.Queue()

    async def deliver():
        while (item := await on_the_way.get()) and not writer.is_closing():
            due, data = item
            if due > loop.time():
                await asyncio.sleep(due - loop.time())
            if not writer.is_closing():
                writer.write(data)
        writer.close()

    delivery = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(2**18):
            on_the_way.put_nowait((loop.time() + seconds, data))
    on_the_way.put_nowait(None)
    await delivery


async def main(port, seconds):
    async def connect(client_reader, client_writer):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(forward(client_reader, writer, 0), forward(reader, client_writer, seconds))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], "ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), float(sys.argv[2]) / 1000))
