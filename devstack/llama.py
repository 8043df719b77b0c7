"""A small real model behind llama.cpp's server, which speaks four of the protocols."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

from devstack.processes import HOST, Process, answers
from devstack.tools import TOOLS, tool

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def llama_server(port: int, log: Path, *options: str) -> Process:
    command = [tool("llama-server"), "--model", str(_model_file()), "--host", HOST]
    return Process([*command, "--port", str(port), *options], log, lambda: answers(port, "/health"))


def _model_file() -> Path:
    """Converted here, since conda-forge's llama.cpp comes without its converter."""
    path = TOOLS / "smollm2.gguf"
    if not path.exists():
        folder = snapshot_download(
            MODEL, allow_patterns=["*config.json", "tokenizer.json", "model.*"]
        )
        _convert(Path(folder), unfinished := path.with_suffix(".part"))
        unfinished.rename(path)
    return path


def _convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_vocabulary(writer, folder)
    for name, weights in _tensors(folder, config):
        writer.add_tensor(name, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def _tensors(folder: Path, config: dict[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    content = (folder / "model.safetensors").read_bytes()
    for name, stored in safetensors.deserialize(content):  # type: ignore[no-untyped-call]
        # NumPy has no bfloat16, which is the upper half of a float32.
        halves = np.frombuffer(stored["data"], np.uint16).reshape(stored["shape"])
        weights = (halves.astype(np.uint32) << 16).view(np.float32)
        if "q_proj" in name or "k_proj" in name:  # llama.cpp interleaves the halves of a head.
            by_half = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
            weights = by_half.swapaxes(1, 2).reshape(weights.shape)
        yield str(names.get_name(name, try_suffixes=[".weight"])), weights
