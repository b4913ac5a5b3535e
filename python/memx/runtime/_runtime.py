"""The process-wide calls of memx_runtime.h, which describes each in full."""

import ctypes
import errno
import os
from collections.abc import Iterable
from pathlib import Path

from memx._memory.shutdown import shut_down_if_empty
from memx._native import library
from memx._native.constants import PAGE_BYTES
from memx._native.library import AnyPath, c_string
from memx._native.runtime_calls import CALLS, Calls, exact
from memx._native.structs import CapsuleStats, Pressure, Stats
from memx.runtime._allocation import unfreed
from memx.runtime._context import Context

__all__ = ["Runtime"]


def _writable(buf: bytearray | memoryview) -> "ctypes.Array[ctypes.c_char]":
    """All bytes of `buf`, which cannot be resized while the result lives."""
    return (ctypes.c_char * memoryview(buf).nbytes).from_buffer(buf)


class Runtime:
    """The library at `path`, by default the one that this package carries.

    Loading starts nothing. All Runtimes of one file share its allocations, statistics and budget.
    Failures raise memx.Error, an OSError. Thread-safe.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._calls = Calls(library.Library(Path(path))) if path else CALLS
        self.path = self._calls.library.path
        self.lib = self._calls.library.cdll

    def create_context(self, name: str) -> Context:
        """Starts the runtime if it is down. `name` appears in error messages."""
        handle = ctypes.c_void_p()
        self._calls.do("context_create", c_string(name), ctypes.byref(handle))
        return Context(self, handle)

    def shutdown(self) -> None:
        """Frees every Allocation, then stops the runtime unless its memory is still in use.

        Views keep it running, and so does memory that was allocated without these classes.
        """
        for allocation in unfreed.copy():
            if allocation.context.runtime.lib._handle == self.lib._handle:
                allocation.free()
        shut_down_if_empty(self._calls)

    def stats(self) -> Stats:
        """ENOENT while the runtime is down."""
        return self._calls.read(Stats, "get_stats")

    def pressure(self) -> Pressure:
        """ENOENT while the runtime is down."""
        return self._calls.read(Pressure, "get_pressure")

    def test_set_pool_cursor(self, cursor_bytes: int) -> None:
        """Makes the pool look fuller until shutdown, to test how a program reacts."""
        self._calls.do("test_set_pool_cursor", cursor_bytes)

    # ---- Compressing and giving back ----

    def seal_flush(self) -> int:
        """Waits up to 25 s for background seals. Returns how many are left."""
        return self._calls.count("seal_flush")

    def recompress_begin(self, zlib_level: int = 6) -> None:
        """Until recompress_end(), what this thread compresses is encoded for size, at 1 to 9."""
        self._calls.do("recompress_begin", zlib_level)

    def recompress_end(self) -> int:
        """Also does compact(), and returns its result."""
        return self._calls.count("recompress_end")

    def reclaim(self) -> int:
        """Returns 0: stored pages are released as soon as nothing uses them."""
        return self._calls.count("reclaim")

    def compact(self) -> int:
        """Defragments the pool. Returns the bytes given back."""
        return self._calls.count("compact")

    def trim(self, flags: int = 1) -> int:
        """As compact(), with spare buffers too. 24 moves the pool to disk, and 8192 all pages."""
        return self._calls.count("trim", flags)

    # ---- Capsules ----

    def capsule_export(self, dirpath: AnyPath) -> int:
        """Writes all allocations into a folder and attaches that. Returns the bytes written."""
        return self._calls.count("capsule_export", c_string(dirpath))

    def capsule_attach(self, dirpath: AnyPath) -> None:
        self._calls.do("capsule_attach", c_string(dirpath))

    def capsule_detach(self) -> None:
        self._calls.do("capsule_detach")

    def capsule_stats(self) -> CapsuleStats:
        return self._calls.read(CapsuleStats, "capsule_stats")

    def capsule_pidx_at(self, rank: int) -> int:
        """The page number of the attached capsule's page at that position."""
        pidx = ctypes.c_uint32()
        self._calls.do("capsule_pidx_at", rank, ctypes.byref(pidx))
        return pidx.value

    def capsule_materialize(self, pidx: int, buf: bytearray | memoryview) -> bool:
        """Copies the page with that number to the start of `buf`. Returns True."""
        target = _writable(buf)
        self._calls.do("capsule_materialize", pidx, target, len(target))
        return True

    def capsule_materialize_rank(self, rank: int, buf: bytearray | memoryview) -> bool:
        """Copies the page at that position to the start of `buf`. Returns True."""
        target = _writable(buf)
        self._calls.do("capsule_materialize_rank", rank, target, len(target))
        return True

    def capsule_materialize_v(
        self, pidxs: Iterable[int], buf: bytearray | memoryview, stride: int = PAGE_BYTES
    ) -> bool:
        """Copies pages into `buf`, `stride` bytes apart. Returns True."""
        pages = [exact(ctypes.c_uint32, pidx) for pidx in pidxs]
        target = _writable(buf)
        # The C call is not told the buffer's size.
        needed = (len(pages) - 1) * int(stride) + PAGE_BYTES
        if needed > len(target):
            raise library.Error(
                errno.EINVAL, f"{len(pages)} pages need {needed} bytes, and buf has {len(target)}"
            )
        numbers = (ctypes.c_uint32 * len(pages))(*pages)
        self._calls.do("capsule_materialize_v", numbers, len(pages), target, stride)
        return True
