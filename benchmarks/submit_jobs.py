"""Submits each line of rows.jsonl as a job of its own. With `wait`, prints when the first and the last had ended."""

import asyncio
import json
import sys
import time
from pathlib import Path

import fanfold


async def main(model, mode):
    job, rows = json.loads(Path("job.json").read_text()), map(json.loads, Path("rows.jsonl").read_text().splitlines())
    async with fanfold.AsyncClient() as client:
        began, cpu, handles = time.time(), time.process_time(), []

        async def first_end():
            await handles[0].wait()
            return time.time() - began

        for row in rows:
            handles.append(await client.submit(job, [row], model=model, batch=mode == "batch"))
            if len(handles) == 1 and mode == "wait":
                first = asyncio.create_task(first_end())
        if mode == "wait":
            await handles[-1].wait()
            figures = {"firstEnd": await first, "lastEnd": time.time() - began, "cpu": time.process_time() - cpu}
            print(json.dumps(figures | {"right": sum([(await handle.wait()).rows.ok for handle in handles])}))


asyncio.run(main(*sys.argv[1:]))
