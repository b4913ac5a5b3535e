"""Models larger than the memory you may have, bit for bit, inside one budget.

model = memx.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", budget="128MiB")
"""

from typing import TYPE_CHECKING

from memx import cuda, ram, runtime, vbar
from memx._cuda.allocator import vram_allocator
from memx._cuda.model import feed_of
from memx._loading import load_file, load_metadata, loading
from memx._memory.multiply import LayerCalls, layer_calls
from memx._memory.process import Counters, set_budget, stats
from memx._memory.residency import hold, sleep, wake
from memx._modules import load_into, manage
from memx._native import library as _library
from memx._native.library import Error
from memx._pretrained import from_pretrained, load_tokenizer
from memx.runtime import (
    Allocation,
    Context,
    Runtime,
    capacity_ledger,
    capacity_projection,
    kv_cache_window,
    kv_sliding_window,
    tensor_desc,
    weight_window,
    ws_intent,
)

__version__ = _library.version()
# KVCache is public too, but `from memx import *` must not need transformers.
__all__ = [
    "Allocation",
    "Context",
    "Counters",
    "Error",
    "LayerCalls",
    "Runtime",
    "capacity_ledger",
    "capacity_projection",
    "cuda",
    "feed_of",
    "from_pretrained",
    "hold",
    "kv_cache_window",
    "kv_sliding_window",
    "layer_calls",
    "load_file",
    "load_into",
    "load_metadata",
    "load_tokenizer",
    "loading",
    "manage",
    "ram",
    "runtime",
    "set_budget",
    "sleep",
    "stats",
    "tensor_desc",
    "vbar",
    "vram_allocator",
    "wake",
    "weight_window",
    "ws_intent",
]

if TYPE_CHECKING:
    from memx._hf.cache import KVCache as KVCache
else:

    def __getattr__(name):
        if name != "KVCache":
            raise AttributeError(f"module 'memx' has no attribute {name!r}")
        for package in ("torch", "transformers"):
            _library.require(package, "memx.KVCache")
        from memx._hf.cache import KVCache

        return KVCache
