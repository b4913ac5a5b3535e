"""Raw memory, and the timed loops of bench/native.cpp."""

import ctypes
import mmap
import os
import time
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

MIB = 1 << 20

_bench = ctypes.CDLL(str(Path(os.environ["MEMX_LIBRARY"]).parents[1] / "bench/libmemx_bench.so"))
_libc = ctypes.CDLL(None, use_errno=True)


def _function(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


_scan = _function(_bench, "bench_scan", c_uint64, c_void_p, c_size_t)
direct_open = _function(_bench, "bench_direct_open", c_void_p, c_char_p)
direct_pass = _function(_bench, "bench_direct_pass", c_bool, c_void_p)
encode = _function(_bench, "bench_encode", c_void_p, c_void_p, c_size_t, c_char_p, c_void_p)
decode = _function(_bench, "bench_decode", c_bool, c_void_p, c_void_p)
free_pages = _function(_bench, "bench_free", None, c_void_p)
_madvise = _function(_libc, "madvise", c_int, c_void_p, c_size_t, c_int)
_mincore = _function(_libc, "mincore", c_int, c_void_p, c_size_t, c_char_p)


class Range(NamedTuple):
    address: int
    size: int

    def pages(self) -> "Range":
        """The kernel's pages that it touches."""
        before = self.address % mmap.PAGESIZE
        return Range(self.address - before, self.size + before)

    def view(self) -> memoryview:
        return memoryview((ctypes.c_ubyte * self.size).from_address(self.address)).cast("B")


def scan(ranges: Sequence[Range]) -> tuple[float, int]:
    """Loads every byte. Gives the seconds, and the sum of the 64-bit words."""
    flat = (c_size_t * (2 * len(ranges)))(*(number for each in ranges for number in each))
    start = time.perf_counter()
    total = _scan(flat, len(ranges))
    return time.perf_counter() - start, total


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def unmap_pages(memory: Range) -> None:
    _check(_madvise(*memory.pages(), mmap.MADV_DONTNEED))


def resident_bytes(memory: Range) -> int:
    """For a file's mapping, what the page cache has."""
    pages = memory.pages()
    flags = ctypes.create_string_buffer(-(-pages.size // mmap.PAGESIZE))
    _check(_mincore(*pages, flags))
    return min(flags.raw.count(1) * mmap.PAGESIZE, memory.size)


class HugePages:
    """The best that plain memory can be: resident, aligned, and with room to spare at the end."""

    def __init__(self, size: int) -> None:
        self._mapping = mmap.mmap(-1, size + 4 * MIB, flags=mmap.MAP_PRIVATE)
        self._mapping.madvise(mmap.MADV_HUGEPAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        ctypes.memset(start, 1, len(self._mapping))
        self.address = start + -start % (2 * MIB)
        self.view = Range(self.address, size).view()


def reuse_freed_memory() -> None:
    """Spares the peers that allocate their output a page fault for every 4 KiB of it."""
    trim_threshold, mmap_max = -1, -4
    _libc.mallopt(trim_threshold, -1)
    _libc.mallopt(mmap_max, 0)
