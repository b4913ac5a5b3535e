"""Moves the weights of modules from ordinary memory into a heap."""

import collections
import ctypes
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from memx._memory import owners
from memx._memory.owners import Heap
from memx._native.constants import PAGE_BYTES
from memx._torch import tensors

_PIECE_BYTES = 4 << 20
_HUGE_PAGE_BYTES = 2 << 20
_MADV_PAGEOUT = 21
_libc = ctypes.CDLL(None)
_malloc_trim = getattr(_libc, "malloc_trim", lambda _padding: 0)


def give_back_freed_memory() -> None:
    """glibc keeps most of what is freed, where it counts as the process's all the same."""
    _malloc_trim(0)


def parts_of(tensor: Any) -> Iterator[Tensor]:
    """The tensors that hold a weight's bytes. A quantised one may keep several."""
    if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
        return
    if type(tensor) in tensors.PLAIN_TYPES:
        yield tensor
    elif hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from parts_of(getattr(tensor, name))
    elif type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__:
        yield tensor
        # bitsandbytes has its scales there, and a second name for the bytes.
        state = getattr(getattr(tensor, "quant_state", None), "__dict__", {})
        yield from filter(tensors.is_plain, (*vars(tensor).values(), *state.values()))


def is_worth_moving(part: Tensor) -> bool:
    """Whether it is in this process's ordinary memory, and fills a page."""
    if not tensors.is_in_memory(part):
        return False
    storage = part.untyped_storage()
    return (
        storage.nbytes() >= PAGE_BYTES
        and not owners.is_managed(storage.data_ptr())
        and not storage.is_shared()
        and not (torch.cuda.is_initialized() and part.is_pinned())  # type: ignore[no-untyped-call]
    )


def has_other_users(sharers: Sequence[Tensor]) -> bool:
    """Whether a view or an array would go on using the storage if these tensors left it."""
    storage = sharers[0].untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > len(sharers) + 1


def outside_of(modules: Collection[nn.Module]) -> list[list[Tensor]]:
    """The modules' own tensors that are worth moving, grouped by their storage."""
    groups: dict[tuple[int, int], dict[int, Tensor]] = collections.defaultdict(dict)
    for module in modules:
        for weight in (*module._parameters.values(), *module._buffers.values()):
            for part in filter(is_worth_moving, parts_of(weight)):
                storage = part.untyped_storage()
                groups[storage.data_ptr(), storage.nbytes()][id(part)] = part
    # A plain attribute may be a view of a weight, or what the weight is a view of.
    attributes = (each for module in modules for each in vars(module).values()) if groups else ()
    for part in filter(tensors.is_plain, attributes):
        storage = part.untyped_storage()
        groups.get((storage.data_ptr(), storage.nbytes()), {})[id(part)] = part
    return [list(group.values()) for group in groups.values()]


def _page_out(address: int, size: int) -> None:
    """It may be part of a mapped checkpoint, which stays mapped as long as any of its tensors.

    The kernel maps files in folios of up to a huge page, and passes over those that stick out.
    """
    start, end = address - address % _HUGE_PAGE_BYTES, address + size + _HUGE_PAGE_BYTES - 1
    length = end - end % _HUGE_PAGE_BYTES - start
    _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_PAGEOUT)


def move(heap: Heap, sharers: Sequence[Tensor]) -> None:
    """Moves the one storage of these tensors into the heap. They go on sharing it."""
    old = sharers[0].untyped_storage()
    new = tensors.new_storage(heap, old.nbytes(), sharers[0].dtype)
    for done in range(0, old.nbytes(), _PIECE_BYTES):
        source, size = old.data_ptr() + done, min(_PIECE_BYTES, old.nbytes() - done)
        ctypes.memmove(new.data_ptr() + done, source, size)
        if not old.resizable():
            _page_out(source, size)
    del old
    for tensor in sharers:
        layout = tensor.shape, tensor.stride(), int(tensor.storage_offset())
        tensor.data = tensors.over(new, tensor.dtype, *layout, inference=tensor.is_inference())
    give_back_freed_memory()
