"""What the Python peers share. Each is given a task file, and answers in the shape that fanfold does."""

import json
import os
import socket
from pathlib import Path

TASK = json.loads(Path(os.environ["BENCHMARK_TASK"]).read_text())
NO_LIMIT = 10**9
_look_up = socket.getaddrinfo


def _look_up_loopback_only(host, *arguments, **options):
    if host != "127.0.0.1":
        raise socket.gaierror(f"A benchmark may not reach {host}.")
    return _look_up(host, *arguments, **options)


socket.getaddrinfo = _look_up_loopback_only


def read_rows():
    with Path(TASK["rows"]).open() as lines:
        return [json.loads(line) for line in lines]


def prompt_for(row):
    return f"{TASK['instruction']}\n\n{row['text']}"


def chat_body(prompt):
    body = {"model": TASK["model"], "messages": [{"role": "user", "content": prompt}]}
    if TASK["responseFormat"]:
        body["response_format"] = TASK["responseFormat"]
    return body


def report(outputs, tokens):
    """`outputs` are pairs of a row's id and its text, or None if it failed."""
    with Path(TASK["out"]).open("w") as out:
        for row_id, output in outputs:
            print(
                json.dumps({"id": row_id, "status": "failed" if output is None else "ok", "output": output}), file=out
            )
    print(json.dumps({"consumedUsage": {"totalTokens": tokens}}))
