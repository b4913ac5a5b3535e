"""Models larger than the memory you may have, bit for bit, inside one budget.

model = memx.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", budget="128MiB")
"""

from typing import TYPE_CHECKING

from memx import _library
from memx._library import Error
from memx._loading import load_file
from memx._modules import load_into, manage
from memx._pretrained import from_pretrained
from memx._process import Stats, set_budget, stats
from memx._residency import hold, sleep, wake

__version__ = _library.version()
# KVCache is public too, but `from memx import *` must not need transformers.
__all__ = [
    "Error",
    "Stats",
    "from_pretrained",
    "hold",
    "load_file",
    "load_into",
    "manage",
    "set_budget",
    "sleep",
    "stats",
    "wake",
]

if TYPE_CHECKING:
    from memx._cache import KVCache as KVCache
else:

    def __getattr__(name):
        if name != "KVCache":
            raise AttributeError(f"module 'memx' has no attribute {name!r}")
        for package in ("torch", "transformers"):
            _library.require(package, "memx.KVCache")
        from memx._cache import KVCache

        return KVCache
