"""The data: real weights and a real KV cache, each as one safetensors file."""

import dataclasses
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import huggingface_hub
import safetensors.torch
import torch
import transformers
from disk import build_capsule, drop_from_page_cache
from worker import Worker

from side_by_side.native import MIB

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPERT_SIZE = 4 * MIB
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memx/peers"

Tensors = dict[str, torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Weights:
    name: str
    dtype: str
    source: Path
    capsule: Path
    is_kv_cache: bool = False

    @property
    def size(self) -> int:
        return self.source.stat().st_size - data_offset(self.source)


def data_offset(path: Path) -> int:
    with path.open("rb") as file:
        return 8 + int.from_bytes(file.read(8), "little")


def tensor_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(data_offset(path))
        return file.read()


def _download(model: str) -> Tensors:
    return safetensors.torch.load_file(huggingface_hub.hf_hub_download(model, "model.safetensors"))


def _gpt2(dtype: torch.dtype) -> Tensors:
    """Without its attention masks, which are not weights and which memx would store once."""
    tensors = _download("openai-community/gpt2").items()
    return {name: each.to(dtype) for name, each in tensors if not name.endswith(".attn.bias")}


def _kv_cache() -> Tensors:
    """SmolLM2 reading Python's language reference, in FP32, which any CPU does quickly."""
    sequences, length = 8, 1024
    model = transformers.AutoModel.from_pretrained(SMOLLM2, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    tokens = tokenizer("\n".join(topics.values()), verbose=False).input_ids[: sequences * length]
    with torch.inference_mode():
        cache = model(torch.tensor(tokens).view(sequences, length)).past_key_values
    return {
        f"layers.{index}.{part}": getattr(layer, part).bfloat16().contiguous()
        for index, layer in enumerate(cache.layers)
        for part in ("keys", "values")
    }


_REAL: dict[str, tuple[str, str, Callable[[], Tensors]]] = {
    "smollm2": ("SmolLM2, BF16", "BF16", lambda: _download(SMOLLM2)),
    "gpt2-fp16": ("GPT-2, FP16", "F16", lambda: _gpt2(torch.float16)),
    "gpt2-fp32": ("GPT-2, FP32", "F32", lambda: _gpt2(torch.float32)),
    "kv-cache": ("KV cache, BF16", "BF16", _kv_cache),
}
REAL = list(_REAL)


class _Maker:
    def write(self, key: str, path: Path) -> None:
        partial = path.with_suffix(".partial")
        safetensors.torch.save_file(_REAL[key][2](), partial)
        partial.rename(path)


def _cached(key: str) -> Path:
    path = _CACHE / f"{key}.safetensors"
    if not path.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        maker = Worker(f"making {key}", _Maker)
        maker.call("write", key, path)
        maker.stop()
    return path


def _packed(name: str, dtype: str, source: Path, is_kv_cache: bool = False) -> Weights:
    capsule = build_capsule(source, source.with_suffix(".memx"))
    drop_from_page_cache(source)
    return Weights(name, dtype, source, capsule, is_kv_cache)


def real(key: str, folder: Path) -> Weights:
    name, dtype, _ = _REAL[key]
    source = Path(shutil.copy(_cached(key), folder))
    return _packed(name, dtype, source, key == "kv-cache")


def _experts(values: memoryview) -> Iterator[memoryview]:
    # Each lap starts one value later, so that no two pages are equal and stored once.
    for lap_start in range(0, EXPERT_SIZE, 2):
        for start in range(lap_start, len(values) - EXPERT_SIZE, EXPERT_SIZE):
            yield values[start : start + EXPERT_SIZE]


def repeated(gibibytes: float, folder: Path) -> Weights:
    """A larger model: SmolLM2's values over and over, cut into experts."""
    count = round(gibibytes * 1024 * MIB / EXPERT_SIZE)
    experts = _experts(memoryview(bytearray(tensor_bytes(_cached("smollm2")))))
    tensors = {
        f"experts.{index:05}.weight": torch.frombuffer(next(experts), dtype=torch.bfloat16)
        for index in range(count)
    }
    source = folder / f"repeated-{count}.safetensors"
    safetensors.torch.save_file(tensors, source)
    return _packed(f"SmolLM2 repeated to {gibibytes:g} GiB", "BF16", source)
