"""Sleep, wake and hold, for anything that contains managed tensors."""

from __future__ import annotations

import bisect
import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from memx._memory import owners

_SLEEP_POOL = 0
_SLEEP_DISK = 1


def _tensors_in(value: Any) -> Iterator[Any]:
    torch, caches = sys.modules.get("torch"), sys.modules.get("transformers.cache_utils")
    if isinstance(value, np.ndarray) or (torch and isinstance(value, torch.Tensor)):
        yield value
    elif torch and isinstance(value, torch.nn.Module):
        yield from value.parameters()
        yield from value.buffers()
    elif caches and isinstance(value, caches.DynamicCache):
        # Its own iterator fails at a layer that has no keys, such as one of linear attention.
        for layer in value.layers:
            yield from _tensors_in(getattr(layer, name, None) for name in ("keys", "values"))
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)
    elif value is not None:
        raise TypeError(
            f"expected tensors, arrays, modules, caches or collections of them, "
            f"not {type(value).__name__}"
        )


def _span(tensor: Any) -> range:
    """The addresses from a tensor's lowest byte to its highest, or none if it has none in RAM."""
    if isinstance(tensor, np.ndarray):
        first, item, strides = tensor.ctypes.data, tensor.itemsize, list(tensor.strides)
    elif tensor.is_cpu and tensor.layout is sys.modules["torch"].strided:
        first, item = tensor.data_ptr(), tensor.element_size()
        strides = [stride * item for stride in tensor.stride()]
    else:
        return range(0)
    if 0 in tensor.shape:
        return range(0)
    reaches = [(extent - 1) * stride for extent, stride in zip(tensor.shape, strides, strict=True)]
    below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return range(first + below, first + above + item)


def _start(region: owners.ModelFile | owners.Block) -> int:
    return region.start


def _owners(tensors: list[Any]) -> set[owners.ModelFile | owners.Heap | owners.Loose]:
    regions: list[owners.ModelFile | owners.Block]
    regions = [*owners.open_files(), *owners.live_blocks()]
    regions.sort(key=_start)
    spans = list(filter(None, map(_span, tensors)))
    found: set[owners.ModelFile | owners.Heap | owners.Loose] = set()
    for span in spans:
        below = bisect.bisect_right(regions, span.start, key=_start)
        if below and span.start < (region := regions[below - 1]).end:
            found.add(region.heap if isinstance(region, owners.Block) else region)
        elif owners.is_managed(span.start):
            found.add(owners.Loose(span))
    if spans and not found:
        raise ValueError("none of these tensors was loaded by memx or moved with memx.manage()")
    return found


def _on_the_host(value: object) -> tuple[list[Any], set[Any]]:
    """The tensors, with host copies for weights that are paged to a GPU; and those ones' feeds."""
    tensors = list(_tensors_in(value))
    feeds = {tensor.memx_feed for tensor in tensors if hasattr(tensor, "memx_feed")}
    return [getattr(tensor, "memx_host", tensor) for tensor in tensors], feeds


def sleep(tensors: object, *, disk: bool = False) -> None:
    """Gives up the resident memory of a module, a cache, a tensor or a collection of them.

    It goes to the compressed pool as far as the budget allows, or with `disk` out of memory
    altogether. Tensors that came from one file, cache or call to manage() sleep together. They
    stay usable: what is touched comes back.
    """
    alive, feeds = _on_the_host(tensors)
    for owner in (*feeds, *_owners(alive)):
        owner.sleep(_SLEEP_DISK if disk else _SLEEP_POOL)


def wake(tensors: object) -> None:
    """Restores what sleep() took, as far as the budget has room."""
    alive, feeds = _on_the_host(tensors)
    for owner in (*_owners(alive), *feeds):
        owner.wake()


@contextlib.contextmanager
def hold(*tensors: object) -> Iterator[None]:
    """Keeps tensors resident, and so fit for io_uring, RDMA and devices, inside a `with` block.

    Takes what sleep() takes, and ignores ordinary memory. Raises Error with ENOMEM, and holds
    nothing, if the budget would have no room left to work in.
    """
    # This list keeps the memory alive until it is released.
    held = list(_tensors_in(tensors))
    with contextlib.ExitStack() as releases:
        for span in filter(None, map(_span, held)):
            releases.callback(owners.hold(span.start, len(span)))
        yield
