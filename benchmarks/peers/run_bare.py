"""The ceiling: a loop that retries nothing and keeps nothing until the end."""

import asyncio
import os
import time

import aiohttp
import orjson
import uvloop
from common import TASK, chat_body, prompt_for, read_rows, report


async def main():
    rows, outputs, tokens = read_rows(), {}, 0
    unsent, started = enumerate(rows), time.monotonic()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}

    async def send(session):
        nonlocal tokens
        for number, row in unsent:
            if TASK["rpm"]:
                await asyncio.sleep(started + 60 * number / TASK["rpm"] - time.monotonic())
            async with session.post(url, data=orjson.dumps(chat_body(prompt_for(row)))) as response:
                reply = orjson.loads(await response.read())
            outputs[row["id"]] = reply["choices"][0]["message"]["content"]
            tokens += reply["usage"]["total_tokens"]

    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(send(session) for _ in range(TASK["concurrency"])))
    report(((row["id"], outputs[row["id"]]) for row in rows), tokens)


uvloop.run(main())
