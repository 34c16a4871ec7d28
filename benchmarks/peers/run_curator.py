"""Bespoke Curator on its direct OpenAI back end, which is quicker than its LiteLLM one."""

import os
from pathlib import Path

from common import NO_LIMIT, TASK, prompt_for, read_rows, report

# isort: split
import litellm
from bespokelabs import curator
from pydantic import BaseModel

# Curator would download its tokenizer. LiteLLM ships the same file.
os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(litellm.__file__).parent / "litellm_core_utils/tokenizers")


class Summary(BaseModel):
    summary: str


class Summariser(curator.LLM):
    def prompt(self, input):
        return prompt_for(input)

    def parse(self, input, response):
        return {"id": input["id"], "output": response if isinstance(response, str) else response.model_dump_json()}


limits = {"max_concurrent_requests": TASK["concurrency"], "max_tokens_per_minute": NO_LIMIT}
# Given no request limit it reads one from the provider's headers, and is very slow if there is none.
if TASK["rpm"] or not TASK["limitInHeaders"]:
    limits["max_requests_per_minute"] = TASK["rpm"] or NO_LIMIT
summariser = Summariser(
    model_name=TASK["model"],
    backend="openai",
    response_format=Summary if TASK["responseFormat"] else None,
    backend_params={**limits, "require_all_responses": False},
)
result = summariser(read_rows())
report(zip(result.dataset["id"], result.dataset["output"], strict=True), result.token_usage.total)
