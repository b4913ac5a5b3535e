"""One allocation, and the views that keep its memory alive."""

from __future__ import annotations

import ctypes
import errno
import math
import sys
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

from memx._native.library import Error
from memx._native.structs import AllocationInfo

if TYPE_CHECKING:
    import torch

    from memx.runtime._context import Context

__all__ = ["Allocation"]

# All that have not been freed. A program may keep nothing but an address, so losing the object
# must not free the memory.
unfreed: set[Allocation] = set()


class Lease:
    """Shared by an Allocation and its views. The memory is freed with the last reference."""

    def __init__(self, address: int) -> None:
        self.address = address


class Allocation:
    """Managed memory that lasts until free(), and after that for as long as it has a view.

    Thread-safe. As a context manager, it is freed at the end of the block.
    """

    def __init__(self, context: Context, ptr: ctypes.c_void_p, size: int, name: str = "") -> None:
        self.context = context
        self.ptr: ctypes.c_void_p | None = ptr
        self.size = size
        self.name = name
        lease, ticket = Lease(ptr.value or 0), object()
        context._lent.add(ticket)
        # Not at exit: other exit handlers and daemon threads may still use a view.
        weakref.finalize(lease, context._give_back, lease.address, ticket).atexit = False
        self._lease: Lease | None = lease
        unfreed.add(self)

    def buffer(self) -> ctypes.Array[ctypes.c_uint8]:
        """A writable view of all bytes, for memoryview(), numpy.frombuffer() and the like."""
        lease = self._lease
        if lease is None:
            raise Error(errno.EINVAL, f"the allocation {self.name!r} has been freed")
        if sys.modules.get("torch"):
            from memx._torch import device_copies

            device_copies.guard_for(lease)
        view = (ctypes.c_uint8 * self.size).from_address(lease.address)
        vars(view)["_lease"] = lease
        return view

    def torch_tensor(
        self, dtype: torch.dtype, shape: Sequence[int], stride: Sequence[int] | None = None
    ) -> torch.Tensor:
        """A view from the first byte on, with `stride` in elements. ValueError if it cannot fit."""
        import torch

        if min((*shape, *(stride or ())), default=0) < 0:
            raise ValueError(f"shape {shape} and stride {stride} must not be negative")
        count = math.prod(shape)
        if stride is not None and count > 0:
            count = 1 + sum((n - 1) * step for n, step in zip(shape, stride, strict=True))
        if (needed := count * dtype.itemsize) > self.size:
            raise ValueError(f"the tensor needs {needed} bytes, and the allocation has {self.size}")
        if count == 0:
            return torch.empty(tuple(shape), dtype=dtype, device="cpu")
        flat = torch.frombuffer(self.buffer(), dtype=dtype, count=count)
        return flat.view(tuple(shape)) if stride is None else flat.as_strided(shape, stride)

    def info(self, offset: int = 0, length: int | None = None) -> AllocationInfo:
        """The state of a range's pages, or without `length`, of all pages."""
        calls = self.context.runtime._calls
        if length is None:
            return calls.read(AllocationInfo, "get_allocation_info", self.ptr)
        return calls.read(AllocationInfo, "get_allocation_info_range", self.ptr, offset, length)

    def free(self) -> None:
        """Ends this object's use. Views stay valid, and the memory goes with the last of them."""
        self.ptr = None
        self._lease = None
        unfreed.discard(self)

    def __enter__(self) -> Allocation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()
