"""Lets PyTorch's tensors take room from paged weights, and gives it back when they are idle."""

from __future__ import annotations

import functools
import math
import time
from typing import TYPE_CHECKING, Any

from memx._native import gpu, library

if TYPE_CHECKING:
    from memx._cuda.feed import Feed

# Emptying PyTorch's cache waits for the device, and the next pass has to fill it again.
_SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 64.0

_attach = gpu.checked("memx_gpu_torch_attach")
_detach = gpu.checked("memx_gpu_torch_detach")


class VramAllocator:
    """Inside `with`, the memory that PyTorch takes on a GPU, in any thread, is in memx's budget."""

    def __init__(self) -> None:
        # When review() is next worth calling, by time.monotonic().
        self.review_at = math.inf
        self._pause = _SHORTEST_PAUSE
        # One for each that is open. A list, as threads change it.
        self._blocks: list[None] = []

    def __enter__(self) -> VramAllocator:
        from memx._cuda import pytorch

        pytorch.require_plain_segments()
        _attach()
        self._blocks.append(None)
        # For good, as the segments outlive the block.
        self._pause = _SHORTEST_PAUSE
        self.review_at = min(self.review_at, time.monotonic() + self._pause)
        return self

    def __exit__(self, *_: object) -> None:
        self._blocks.pop()
        _detach()

    def review(self, feed: Feed) -> None:
        """Frees PyTorch's idle segments if the feed's weights could use their room."""
        from memx._cuda import pytorch

        if feed.stats().temporary_bytes:
            pytorch.free_idle_segments()
        # Outside the block only what it has left behind can become idle.
        if not self._blocks:
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self.review_at = time.monotonic() + self._pause

    def allocator(self) -> Any:
        """For a torch.cuda.MemPool, which keeps all that it has taken until it is deleted."""
        return _pluggable().allocator()


# There is one, for good: PyTorch's pools may keep only a bare pointer to it.
@functools.cache
def _pluggable() -> Any:
    library.require("torch", "memx.vram_allocator()")
    import torch

    return torch.cuda.memory.CUDAPluggableAllocator(
        str(library.PATH), "memx_gpu_torch_alloc", "memx_gpu_torch_free"
    )


ALLOCATOR = VramAllocator()


def vram_allocator() -> VramAllocator:
    """Lets activations evict weights, and keeps both inside the VRAM budget:

    with memx.vram_allocator():
        tokens = model.generate(long_prompt)
    """
    library.require("torch", "memx.vram_allocator()")
    return ALLOCATOR
