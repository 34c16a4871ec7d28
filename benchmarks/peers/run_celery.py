"""Plain Celery as a careful user would write it: a task per query, late acknowledgement, retries with backoff.

With the argument `worker` this is the worker, on the thread pool. With none it is the client.
"""

import json
import os
import sys

import urllib3
from celery import Celery, group, signals
from common import TASK, chat_body, prompt_for, read_rows, report

app = Celery("plain", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
app.conf.update(
    task_acks_late=True,
    # By default a killed worker's tasks come back after an hour.
    broker_transport_options={"visibility_timeout": 30},
    redis_max_connections=2 * TASK["concurrency"] + 10,
)
pool = urllib3.PoolManager(maxsize=TASK["concurrency"], retries=False, timeout=600)


class Transient(Exception):
    pass


@app.task(
    name="ask",
    autoretry_for=(Transient, urllib3.exceptions.HTTPError, json.JSONDecodeError),
    retry_backoff=1,
    retry_backoff_max=8,
    max_retries=5,
    rate_limit=f"{TASK['rpm']}/m" if TASK["rpm"] else None,
)
def ask(prompt):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    response = pool.request("POST", url, json=chat_body(prompt), headers=headers)
    if response.status == 429 or response.status >= 500:
        raise Transient(response.status)
    if response.status != 200:
        return None, 0
    reply = response.json()
    text = reply["choices"][0]["message"]["content"]
    if TASK["responseFormat"] and "summary" not in json.loads(text):
        raise Transient("The reply does not fit the schema.")
    return text, reply["usage"]["total_tokens"]


@signals.worker_ready.connect
def announce(**_):
    print("ready", file=sys.__stderr__, flush=True)


if sys.argv[1:] == ["worker"]:
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=ERROR"]
    app.worker_main(["worker", "--pool=threads", f"--concurrency={TASK['concurrency']}", *quiet])
else:
    rows = read_rows()
    results = group(ask.s(prompt_for(row)) for row in rows).apply_async().join_native(propagate=False)
    results = [(None, 0) if isinstance(result, Exception) else result for result in results]
    report(((row["id"], text) for row, (text, _) in zip(rows, results, strict=True)), sum(n for _, n in results))
