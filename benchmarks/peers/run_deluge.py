"""lm-deluge with its own limits lifted. Its SQLite cache, which slows it, is on only where faults are injected."""

import os

from common import NO_LIMIT, TASK, prompt_for, read_rows, report
from lm_deluge import LLMClient
from lm_deluge.models import register_model

register_model("loopback", TASK["model"], os.environ["OPENAI_BASE_URL"], "OPENAI_API_KEY", supports_json=True)
cache = None
if TASK["careful"]:
    from lm_deluge.cache import SqliteCache

    cache = SqliteCache("cache.db")
client = LLMClient(
    "loopback",
    max_concurrent_requests=TASK["concurrency"],
    max_requests_per_minute=TASK["rpm"] or NO_LIMIT,
    max_tokens_per_minute=NO_LIMIT,
    max_attempts=6,
    request_timeout=600,
    cache=cache,
)
rows = read_rows()
schema = TASK["responseFormat"] and TASK["responseFormat"]["json_schema"]["schema"]
replies = client.process_prompts_sync([prompt_for(row) for row in rows], show_progress=False, output_schema=schema)
report(
    ((row["id"], None if reply.is_error else reply.completion) for row, reply in zip(rows, replies, strict=True)),
    sum(reply.usage.total_tokens for reply in replies if reply.usage),
)
