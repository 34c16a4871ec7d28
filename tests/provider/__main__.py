"""Prints the provider's ports as a line of JSON, and serves until standard input closes."""

import argparse
import asyncio
import gc
import json
import os
import resource
import sys

import uvloop

from tests.provider.server import Server


async def serve(port):
    server = Server()
    print(json.dumps(await server.start(port)), flush=True)
    gc.freeze()
    gc.set_threshold(50_000)
    await asyncio.to_thread(sys.stdin.buffer.read)
    # An orderly shutdown would wait for calls that are held or hung on purpose.
    os._exit(0)


parser = argparse.ArgumentParser(prog="python -m tests.provider", description=__doc__)
parser.add_argument("--port", type=int, default=0)
soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 10_240)), hard))
uvloop.run(serve(parser.parse_args().port))
