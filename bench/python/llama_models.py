"""GGUF models for llama.cpp: a real one, converted, and generated ones.

Usage, for the guest: llama_models.py OUTPUT LAYERS. Each layer has 16 MiB of F32 weights.
"""

import json
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int = 512
    inner: int = 2048
    heads: int = 8
    shared_heads: int = 8
    experts: int = 0
    experts_used: int = 0


class _Writer:
    def __init__(self, path: Path, shape: Shape, bf16: bool = True, rope: float = 1e4) -> None:
        self.file = file = gguf.GGUFWriter(path, "llama")
        self._bf16 = bf16
        file.add_context_length(2048)
        file.add_block_count(shape.layers)
        file.add_embedding_length(shape.width)
        file.add_feed_forward_length(shape.inner)
        file.add_head_count(shape.heads)
        file.add_head_count_kv(shape.shared_heads)
        file.add_layer_norm_rms_eps(1e-5)
        file.add_rope_freq_base(rope)
        if shape.experts:
            file.add_expert_count(shape.experts)
            file.add_expert_used_count(shape.experts_used)

    def add(self, name: str, values: Floats) -> None:
        if values.ndim == 1 or "gate_inp" in name or not self._bf16:
            self.file.add_tensor(name, values)
        else:
            halves = (values.view(np.uint32) >> 16).astype(np.uint16)
            self.file.add_tensor(name, halves, raw_dtype=gguf.GGMLQuantizationType.BF16)

    def close(self) -> None:
        self.file.write_header_to_file()
        self.file.write_kv_data_to_file()
        self.file.write_tensors_to_file()
        self.file.close()


def popularity(layer: int, experts: int) -> list[int]:
    """The experts of a generated layer, those that its router favours first."""
    return random.Random(layer).sample(range(experts), experts)


def generate(path: Path, shape: Shape, bf16: bool = True) -> Path:
    """Bell-shaped weights from a fixed seed, with words that are named after their numbers."""
    writer = _Writer(path, shape, bf16)
    words = [f"\N{LOWER ONE EIGHTH BLOCK}w{number}" for number in range(765)]
    kind = gguf.TokenType
    writer.file.add_tokenizer_model("llama")
    writer.file.add_token_list(
        ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    )
    writer.file.add_token_types(
        [kind.UNKNOWN, kind.CONTROL, kind.CONTROL] + [kind.BYTE] * 256 + [kind.NORMAL] * len(words)
    )
    vocabulary = 259 + len(words)
    chance = np.random.default_rng(1)
    width, inner = shape.width, shape.inner

    def matrix(*extents: int, spread: float = 1) -> Floats:
        values = chance.standard_normal(extents, np.float32)
        values *= spread / extents[-1] ** 0.5
        return values

    embeddings = matrix(vocabulary, width, spread=width**0.5)
    # The first feature is the same for all words, which gives the routers something to favour by.
    embeddings[:, 0] = (width / 8) ** 0.5
    writer.add("token_embd.weight", embeddings)
    ones = np.ones(width, np.float32)
    for layer in range(shape.layers):
        tensors = {"attn_norm": ones}
        stack, suffix = ((shape.experts,), "_exps") if shape.experts else ((), "")
        tensors[f"ffn_down{suffix}"] = matrix(*stack, width, inner, spread=0.5)
        tensors[f"ffn_gate{suffix}"] = matrix(*stack, inner, width)
        tensors[f"ffn_up{suffix}"] = matrix(*stack, inner, width)
        if shape.experts:
            router = tensors["ffn_gate_inp"] = matrix(shape.experts, width)
            ranks = np.argsort(popularity(layer, shape.experts)) + 1
            router[:, 0] = -0.7 * np.log(ranks) / embeddings[0, 0]
        tensors["ffn_norm"] = ones
        shared = width // shape.heads * shape.shared_heads
        tensors["attn_k"] = matrix(shared, width)
        tensors["attn_output"] = matrix(width, width, spread=0.5)
        tensors["attn_q"] = matrix(width, width)
        tensors["attn_v"] = matrix(shared, width)
        for name, values in tensors.items():
            writer.add(f"blk.{layer}.{name}.weight", values)
    writer.add("output_norm.weight", ones)
    output = matrix(vocabulary, width, spread=2)
    # So that it speaks in words, and not in bytes that may be no text.
    output[:259] = 0
    output[:259, 0] = -2
    writer.add("output.weight", output)
    writer.close()
    return path


def _read_bf16(source: Path) -> dict[str, NDArray[np.uint16]]:
    content = np.memmap(source, np.uint8, "r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header: dict[str, Any] = json.loads(content[8:start].tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in sorted(header.items()):
        begin, end = entry["data_offsets"]
        tensors[name] = content[start + begin : start + end].view(np.uint16).reshape(entry["shape"])
    return tensors


def convert_smollm(source: Path, config_folder: Path, path: Path) -> Path:
    """From BF16 safetensors. The tensors keep the source's order, as in llama.cpp's converter."""
    config = json.loads((config_folder / "config.json").read_text())
    shape = Shape(
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        inner=config["intermediate_size"],
        heads=config["num_attention_heads"],
        shared_heads=config["num_key_value_heads"],
    )
    writer = _Writer(path, shape, rope=config["rope_theta"])
    tokenizer = json.loads((config_folder / "tokenizer.json").read_text())
    numbers: dict[str, int] = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    words = sorted(numbers, key=numbers.__getitem__)
    kind = gguf.TokenType
    writer.file.add_tokenizer_model("gpt2")
    writer.file.add_tokenizer_pre("smollm")
    writer.file.add_token_list(words)
    writer.file.add_token_types([kind.CONTROL if w in special else kind.NORMAL for w in words])
    merges = tokenizer["model"]["merges"]
    writer.file.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.file.add_bos_token_id(config["bos_token_id"])
    writer.file.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    for name, halves in _read_bf16(source).items():
        values = (halves.astype(np.uint32) << 16).view(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head together, and not its two halves.
            by_half = values.reshape(-1, 2, shape.width // shape.heads // 2, shape.width)
            values = by_half.swapaxes(1, 2).reshape(values.shape)
        writer.add(f"{names.get_name(name.removesuffix('.weight'))}.weight", values)
    writer.close()
    return path


if __name__ == "__main__":
    generate(Path(sys.argv[1]), Shape(layers=int(sys.argv[2])), bf16=False)
