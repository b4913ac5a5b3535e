"""The owner of allocations. memx_runtime.h describes the C call behind each method."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from ctypes import byref, c_size_t, c_void_p
from typing import TYPE_CHECKING, Any

from memx._memory.shutdown import allocating
from memx._native import constants as c
from memx._native.library import AnyPath, c_string
from memx._native.requests import kv_sliding_window, sized
from memx._native.runtime_calls import exact
from memx._native.structs import (
    ContextStats,
    KVCacheWindow,
    TensorDesc,
    WeightWindow,
    WSIntent,
    WSTile,
)
from memx.runtime._allocation import Allocation, unfreed

if TYPE_CHECKING:
    from memx.runtime._runtime import Runtime

__all__ = ["Context"]

_ADVANCE = c.MEMX_WS_FLAG_HOT | c.MEMX_WS_FLAG_PREFETCH | c.MEMX_WS_FLAG_MARK_ACCESS
_COPY_OUT = c.MEMX_MATERIALIZE_KEEP_COMPRESSED | c.MEMX_MATERIALIZE_ALLOW_RESIDENT


def _or(flags: int | None, default: int) -> int:
    return default if flags is None else flags


def _range(allocation: Allocation, offset: int, length: int | None) -> tuple[Any, int, int]:
    return allocation.ptr, offset, max(allocation.size - offset, 0) if length is None else length


def _tile(allocation: Allocation, flags: int, **extents: int) -> Any:
    fields = {name: exact(c_size_t, value) for name, value in extents.items()}
    return byref(sized(WSTile, ptr=allocation.ptr, flags=exact(ctypes.c_uint32, flags), **fields))


class Context:
    """Owns allocations, under a quota. Ranges are in bytes; a length of None reaches the end.

    Thread-safe. As a context manager, it frees its allocations and is destroyed at the end.
    """

    def __init__(self, runtime: Runtime, handle: c_void_p) -> None:
        self.runtime = runtime
        self.handle: c_void_p | None = handle
        self._calls = runtime._calls
        self._lasting_handle = handle  # for views that outlive destroy()
        self._lent: set[object] = set()  # a ticket for each piece of memory not yet given back

    def _do(self, name: str, *arguments: Any) -> None:
        self._calls.do(f"context_{name}", self.handle, *arguments)

    def _count(self, name: str, *arguments: Any) -> int:
        return self._calls.count(f"context_{name}", self.handle, *arguments)

    # ---- Lifetime and accounts ----

    def destroy(self) -> None:
        """EBUSY while an allocation is not freed. Views of freed ones do not stand in the way."""
        if self.handle is None:
            return
        if self._unfreed() or not self._lent:
            self._do("destroy")
            self.handle = None
        else:
            self.handle = None
            self._destroy_if_empty()  # another thread may just have dropped the last view

    def _destroy_if_empty(self) -> None:
        # The library refuses while memory is left, and never gives out a handle twice.
        self._calls.unchecked("context_destroy", self._lasting_handle)

    def _unfreed(self) -> list[Allocation]:
        return [allocation for allocation in unfreed.copy() if allocation.context is self]

    def _give_back(self, address: int, ticket: object) -> None:
        self._calls.unchecked("context_free", self._lasting_handle, address)
        self._lent.discard(ticket)
        if self.handle is None:
            self._destroy_if_empty()

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *exception: object) -> None:
        for allocation in self._unfreed():
            allocation.free()
        self.destroy()

    def set_quota(self, bytes_: int) -> None:
        """Bounds the requested bytes of all allocations together. 0 lifts the bound."""
        self._do("set_quota", bytes_)

    def stats(self) -> ContextStats:
        return self._calls.read(ContextStats, "context_get_stats", self.handle)

    # ---- Allocating ----

    def malloc(self, size: int, name: str = "") -> Allocation:
        """Zeroed memory. MemoryError says why there is none."""
        return self._allocate("context_malloc", name, size)

    def malloc_tensor(self, size: int, desc: TensorDesc, name: str = "") -> Allocation:
        """As malloc(), with a tensor_desc() that selects the codecs and allows windows."""
        return self._allocate("context_malloc_tensor", name, size, byref(desc))

    def _allocate(self, function: str, name: str, size: int, *more: Any) -> Allocation:
        with allocating():
            address = self._calls.unchecked(function, self.handle, size, *more)
            if address is None:
                raise MemoryError(self._calls.library.last_error())
            return Allocation(self, c_void_p(address), int(size), name)

    def export_archive(self, allocation: Allocation, path: AnyPath) -> int:
        """Compresses the allocation and writes it to a file. Returns the file's size."""
        return self._count("export_archive", allocation.ptr, c_string(path))

    def import_archive(
        self, path: AnyPath, desc: TensorDesc | None = None, name: str = ""
    ) -> Allocation:
        """A new allocation from an exported file, with `desc` in place of the stored one."""
        if desc is not None:
            # The library would pass over a descriptor that does not state its size.
            desc = TensorDesc.from_buffer_copy(desc)
            desc.struct_size = desc.struct_size or ctypes.sizeof(desc)
        ptr, size = c_void_p(), c_size_t()
        override = None if desc is None else byref(desc)
        with allocating():
            self._do("import_archive", c_string(path), override, byref(ptr), byref(size))
            return Allocation(self, ptr, size.value, name)

    # ---- Flags and windows ----

    def update_tensor_flags(self, allocation: Allocation, flags: int) -> None:
        self._do("update_tensor_flags", allocation.ptr, flags)

    def update_tensor_flags_range(
        self, allocation: Allocation, offset: int, length: int, flags: int
    ) -> None:
        self._do("update_tensor_flags_range", allocation.ptr, offset, length, flags)

    def prefetch_range(self, allocation: Allocation, offset: int, length: int) -> None:
        self._do("prefetch_range", allocation.ptr, offset, length)

    def mark_access_range(self, allocation: Allocation, offset: int, length: int) -> None:
        """Counts the range's prefetched pages as hits."""
        self._do("mark_access_range", allocation.ptr, offset, length)

    def update_weight_window(self, allocation: Allocation, window: WeightWindow) -> None:
        self._do("update_weight_window", allocation.ptr, byref(window))

    def update_kv_cache_window(self, allocation: Allocation, window: KVCacheWindow) -> None:
        self._do("update_kv_cache_window", allocation.ptr, byref(window))

    def advance_kv_window(
        self,
        allocation: Allocation,
        token_bytes: int,
        written_tokens: int,
        hot_tokens: int,
        prefetch_tokens: int = 1,
    ) -> KVCacheWindow:
        """Keeps the newest `hot_tokens` resident and lets older ones go. Returns that window."""
        newest = min(hot_tokens, written_tokens)
        window = kv_sliding_window(
            token_bytes, newest, prefetch_tokens, allocation.size, written_tokens - newest
        )
        self.update_kv_cache_window(allocation, window)
        return window

    # ---- Compressing ----

    def force_compress_range(
        self, allocation: Allocation, offset: int = 0, length: int | None = None
    ) -> int:
        """Compresses now. Returns how many of the range's pages are then compressed."""
        return self._count("force_compress_range", *_range(allocation, offset, length))

    def seal_range(self, allocation: Allocation, offset: int = 0, length: int | None = None) -> int:
        """As force_compress_range(), for a tensor, whose pages also become COLD."""
        return self._count("seal_range", *_range(allocation, offset, length))

    def seal_range_async(
        self, allocation: Allocation, offset: int = 0, length: int | None = None
    ) -> int:
        """Seals in the background. Returns 0."""
        self._do("seal_range_async", *_range(allocation, offset, length))
        return 0

    def seal_flush(self) -> int:
        """The same as Runtime.seal_flush()."""
        return self.runtime.seal_flush()

    def recompress_range(
        self, allocation: Allocation, offset: int = 0, length: int | None = None
    ) -> int:
        """Encodes a weight or an embedding for size. Returns the number of pages encoded."""
        return self._count("recompress_range", *_range(allocation, offset, length))

    def purge(self, allocation: Allocation) -> None:
        """Compresses every page and compacts the pool. The contents stay."""
        self._do("purge", allocation.ptr)

    # ---- Working sets ----

    def begin_epoch(self, phase: int, hot_budget_bytes: int = 0) -> None:
        """Bounds all windows together until end_epoch()."""
        self._do("begin_epoch", phase, hot_budget_bytes)

    def end_epoch(self, seal_tracked: int = 0) -> None:
        """Forgets the windows. Their pages stay pinned unless `seal_tracked`."""
        self._do("end_epoch", bool(seal_tracked))

    def apply_ws(self, intents: Iterable[WSIntent]) -> None:
        """Applies ws_intent()s in order, up to the first that fails."""
        if listed := list(intents or ()):
            self._do("apply_ws", (WSIntent * len(listed))(*listed), len(listed))

    def ws_advance(
        self,
        allocation: Allocation,
        offset: int,
        length: int,
        prefetch_length: int = 0,
        flags: int | None = None,
    ) -> None:
        """Moves the allocation's window. The flags default to HOT | PREFETCH | MARK_ACCESS."""
        flags = _or(flags, _ADVANCE)
        self._do("ws_advance", allocation.ptr, offset, length, prefetch_length, flags)

    def ws_tile(
        self,
        allocation: Allocation,
        rows: int,
        cols: int,
        elem_size: int,
        col_start: int,
        col_count: int,
        prefetch_cols: int = 0,
        retire_col_start: int = 0,
        retire_col_count: int = 0,
        flags: int | None = None,
    ) -> None:
        """As ws_advance(), for some columns of a row-major matrix."""
        tile = _tile(
            allocation,
            _or(flags, _ADVANCE),
            rows=rows,
            cols=cols,
            elem_size=elem_size,
            col_start=col_start,
            col_count=col_count,
            prefetch_cols=prefetch_cols,
            retire_col_start=retire_col_start,
            retire_col_count=retire_col_count,
        )
        self._do("ws_tile", tile)

    def ws_close(self, allocation: Allocation, flags: int | None = None) -> None:
        """Ends the allocation's window. The flags default to RETIRE."""
        self._do("ws_close", allocation.ptr, _or(flags, c.MEMX_WS_FLAG_RETIRE))

    # ---- Copying out without faults. `dst_ptr` is an address, which the caller vouches for. ----

    def materialize_range(
        self,
        allocation: Allocation,
        offset: int,
        length: int,
        dst_ptr: int,
        dst_cap: int,
        flags: int | None = None,
    ) -> None:
        """Copies bytes, and leaves compressed pages compressed."""
        source = allocation.ptr, offset, length
        self._do("materialize_range", *source, int(dst_ptr), dst_cap, _or(flags, _COPY_OUT))

    def materialize_tile(
        self,
        allocation: Allocation,
        rows: int,
        cols: int,
        elem_size: int,
        col_start: int,
        col_count: int,
        dst_ptr: int,
        dst_cap: int,
        dst_row_stride: int = 0,
        flags: int | None = None,
    ) -> None:
        """Copies some columns of a row-major matrix. A stride of 0 packs the rows."""
        matrix = {"rows": rows, "cols": cols, "elem_size": elem_size}
        tile = _tile(allocation, 0, **matrix, col_start=col_start, col_count=col_count)
        flags = _or(flags, _COPY_OUT)
        self._do("materialize_tile", tile, int(dst_ptr), dst_cap, dst_row_stride, flags)

    def materialize_prefetch_range(
        self, allocation: Allocation, offset: int, length: int, flags: int | None = None
    ) -> None:
        """Only checks the allocation: copies go through no cache that could be warmed."""
        flags = _or(flags, _COPY_OUT)
        self._do("materialize_prefetch_range", allocation.ptr, offset, length, flags)
