"""A real llama-server, with a small model that is converted to its format once and then kept."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import httpx

from tests.harness import ROOT, eventually, free_port

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SLOTS, CONTEXT = 2, 1024


def _tensors(path):
    """Those of a safetensors file in bfloat16, which is the upper half of a float32."""
    import numpy

    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            halves = numpy.frombuffer(data[start + first : start + last], "<u2")
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def _convert(folder, target):
    import gguf

    config, words, chat = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokens = sorted(words["model"]["vocab"], key=words["model"]["vocab"].get)
    special = {token["content"] for token in words["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in words["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(chat["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in _tensors(folder / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs of a head, where the checkpoint pairs its two halves.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), tensor.astype("<f2") if tensor.ndim == 2 else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def model_file():
    from huggingface_hub import snapshot_download

    path = Path(os.environ["HF_HOME"]) / "fanfold-tests" / f"{REPOSITORY.partition('/')[2]}.gguf"
    if not path.exists():
        folder = snapshot_download(REPOSITORY, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"])
        path.parent.mkdir(parents=True, exist_ok=True)
        _convert(Path(folder), path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return path


@contextlib.contextmanager
def llama_server(log):
    """Gives its URL."""
    program = shutil.which("llama-server", path=f"{os.environ['PATH']}{os.pathsep}{ROOT / '.venv/llama/bin'}")
    assert program, "This test needs llama.cpp's llama-server on the PATH."
    port = free_port()
    options = [
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--parallel",
        SLOTS,
        "--ctx-size",
        SLOTS * CONTEXT,
        "--threads",
        1,
    ]
    command = [program, "--model", model_file(), "--jinja", *map(str, options)]

    def is_ready():
        assert server.poll() is None, log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            eventually(is_ready)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
