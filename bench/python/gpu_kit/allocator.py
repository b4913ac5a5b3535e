"""Activations that take room from weights, and give it back."""

import random
import time

import torch

import memx
from gpu_kit.exactness import require_same_logits
from gpu_kit.models import Subject
from gpu_kit.outcome import Setup, mib, require, row

_PATIENCE_SECONDS = 20


def changing_sizes(setup: Setup) -> None:
    subject = Subject.load(setup, "dense")
    paged = subject.paged(1.25)
    feed, budget = memx.feed_of(paged), memx.cuda.device_info().budget_bytes
    require_same_logits(subject, paged, "before the allocator")
    torch.cuda.empty_cache()
    whole = least = feed.stats().resident_bytes

    # No idle segment is large enough for a size that grows, as a KV cache's does.
    growing = [subject.size * step // 200 for step in range(1, 101)]
    sizes = growing + random.Random(0).sample(growing, len(growing))
    with memx.vram_allocator():
        for number, size in enumerate(sizes):
            activations = torch.full((size,), number, dtype=torch.uint8, device=paged.device)
            if number % 20 == 19:
                require_same_logits(subject, paged, "beside activations")
            require(set(map(int, activations.aminmax())) == {number}, "activations were lost")
            del activations
            info = memx.cuda.device_info()
            require(info.mapped_bytes + info.allocated_bytes <= budget, "the budget was exceeded")
            least = min(least, info.mapped_bytes)
        require(least < whole, "no weight made room")
        row(f"{len(sizes)} allocations", f"{mib(sum(sizes))} in all, in a budget of {mib(budget)}")

        start = time.monotonic()
        while feed.stats().resident_bytes < whole:
            require(time.monotonic() < start + _PATIENCE_SECONDS, "the weights did not come back")
            paged(subject.prompt(1))
        seconds = time.monotonic() - start
    require_same_logits(subject, paged, "after the allocator")
    row("weights", f"fell from {mib(whole)} to {mib(least)}, and were back after {seconds:.1f} s")

    pool = torch.cuda.MemPool(memx.vram_allocator().allocator())
    with torch.cuda.use_mem_pool(pool):
        activations = torch.ones(subject.size // 2, dtype=torch.uint8, device=paged.device)
    require(feed.stats().resident_bytes < whole, "no weight made room for a MemPool")
    require_same_logits(subject, paged, "beside a MemPool")
    require(activations.all(), "a MemPool's tensor was lost")
    del activations, pool
    torch.cuda.empty_cache()
    row("a MemPool", "takes room from weights too")
