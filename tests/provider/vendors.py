"""The official SDKs behind one face, set to check every response against their own types."""

from dataclasses import dataclass

import anthropic
import openai

CLIENT_OPTIONS = {"api_key": "key", "max_retries": 0, "_strict_response_validation": True}


@dataclass
class Said:
    text: str
    stop: str
    prompt_tokens: int
    completion_tokens: int


def user(text):
    return [{"role": "user", "content": text}]


class OpenAIVendor:
    sdk = openai
    complete, cut_off, filtered, wants_tool = "stop", "length", "content_filter", "tool_calls"
    limit_header = "x-ratelimit-limit-requests"

    def __init__(self, provider):
        self.client = openai.OpenAI(base_url=provider.openai_url, **CLIENT_OPTIONS)
        self.api = self.client.chat.completions

    def body(self, text, cap=200, schema=None, model="m"):
        body = {"model": model, "messages": user(text), "max_completion_tokens": cap}
        if schema:
            wanted = {"name": "answer", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": wanted}
        return body

    def ask(self, text, **options):
        return self._said(self.api.create(**self.body(text, **options)))

    def stream(self, text):
        with self.api.stream(**self.body(text), stream_options={"include_usage": True}) as stream:
            return self._said(stream.get_final_completion())

    def _said(self, reply):
        choice, usage = reply.choices[0], reply.usage
        return Said(choice.message.content, choice.finish_reason, usage.prompt_tokens, usage.completion_tokens)


class AnthropicVendor:
    sdk = anthropic
    complete, cut_off, filtered, wants_tool = "end_turn", "max_tokens", "refusal", "tool_use"
    limit_header = "anthropic-ratelimit-requests-limit"

    def __init__(self, provider):
        self.client = anthropic.Anthropic(base_url=provider.anthropic_url, **CLIENT_OPTIONS)
        self.api = self.client.messages

    def body(self, text, cap=200, schema=None, model="m"):
        body = {"model": model, "messages": user(text), "max_tokens": cap}
        if schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return body

    def ask(self, text, **options):
        return self._said(self.api.create(**self.body(text, **options)))

    def stream(self, text):
        with self.api.stream(**self.body(text)) as stream:
            return self._said(stream.get_final_message())

    def _said(self, reply):
        text = "".join(block.text for block in reply.content if block.type == "text")
        return Said(text, reply.stop_reason, reply.usage.input_tokens, reply.usage.output_tokens)
