"""The process that holds a local model. It reads one JSON request a line, and ends when its input does.

It is run as a script and imports nothing of fanfold's.
"""

from __future__ import annotations

import json
import os
import queue
import sys
import threading
from pathlib import Path
from typing import Any

_MODEL_FILES = ["*.json", "*.safetensors", "*.jinja"]


def _folder(model: str) -> str:
    """mistralrs can download too, but trusts no certificate authority of the user's, so it fails behind a proxy."""
    if Path(model).is_dir():
        return model
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

    if not try_to_load_from_cache(model, "config.json"):
        print(f"Downloading {model} from Hugging Face. This happens once.", file=sys.stderr)
    # A mirror's description of a model can name another commit than the one whose files it holds.
    commit = Path(hf_hub_download(model, "config.json")).parent.name
    folder: str = snapshot_download(
        model, revision=commit, allow_patterns=_MODEL_FILES, ignore_patterns=["*/*", "consolidated*"]
    )
    return folder


def _first_line(error: BaseException) -> str:
    return next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)


class _Model:
    def __init__(self) -> None:
        # Libraries log to standard output, so answers go out on a copy of it.
        self._out = os.fdopen(os.dup(1), "w", encoding="ascii")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        self._writing = threading.Lock()
        self._starting = threading.Lock()
        self._runner: Any = None
        self.abandoned: set[int] = set()

    def _tell(self, **message: Any) -> None:
        with self._writing:
            print(json.dumps(message), file=self._out, flush=True)

    def serve(self, model: str, requests: queue.SimpleQueue[dict[str, Any]]) -> None:
        try:
            import mistralrs

            self._runner = mistralrs.Runner(mistralrs.Which.Plain(_folder(model)))
        except BaseException as error:  # noqa: BLE001 - passed on whole; a Rust panic is no Exception
            self._tell(failed=_first_line(error))
            return
        while True:
            threading.Thread(target=self._answer, args=(requests.get(),), daemon=True).start()

    def _answer(self, request: dict[str, Any]) -> None:
        number, fields = request["number"], request["fields"]
        try:
            try:
                self._generate(number, fields, request["stream"])
            except ValueError as error:
                if "Invalid grammar" not in str(error):
                    raise
                # The schema is in the prompt too, and the engine validates the answer.
                self._generate(number, fields | {"grammar": None, "grammar_type": None}, request["stream"])
        except BaseException as error:  # noqa: BLE001 - passed on whole; a Rust panic is no Exception
            self._tell(number=number, error=_first_line(error))
        self.abandoned.discard(number)

    def _generate(self, number: int, fields: dict[str, Any], stream: bool) -> None:
        import mistralrs

        content, thinking = [], []
        request = mistralrs.ChatCompletionRequest(**{**fields, "model": "default", "stream": True})
        # The runner takes one caller at a time, but streams, once begun, are generated together.
        with self._starting:
            chunks = self._runner.send_chat_completion_request(request)
        for chunk in chunks:
            if number in self.abandoned:
                return
            choice = chunk.choices[0]
            content.append(choice.delta.content or "")
            thinking.append(choice.delta.reasoning_content or "")
            if stream and content[-1]:
                self._tell(number=number, text=content[-1])
        usage = chunk.usage and [chunk.usage.prompt_tokens, chunk.usage.completion_tokens]
        whole = {"content": "".join(content), "thinking": "".join(thinking)}
        self._tell(number=number, finish=choice.finish_reason, usage=usage, **whole)


def main() -> None:
    model = _Model()
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=model.serve, args=(sys.argv[1], requests), daemon=True).start()
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "abandon" in message:
            model.abandoned.add(message["abandon"])
        else:
            requests.put(message)
    # Nobody is left to answer, so a download or a generation under way is not waited for.
    os._exit(0)


if __name__ == "__main__":
    main()
