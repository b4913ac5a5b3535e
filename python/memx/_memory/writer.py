"""Writing tensors from memory into a capsule."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_uint64, c_void_p

from memx._memory.owners import Entry, TensorInfo
from memx._native.library import StrPath, c_string, checked, function

_open = checked("memx_writer_open", c_char_p, POINTER(c_void_p))
_add = checked("memx_writer_add", c_void_p, POINTER(TensorInfo))
_finish = checked("memx_writer_finish", c_void_p)
_close = function("memx_writer_close", None, c_void_p)


@contextlib.contextmanager
def writing_capsule(path: StrPath) -> Iterator[Callable[[Entry], None]]:
    """Yields what adds a tensor. `path` is replaced only if the block ends without an error."""
    handle = c_void_p()

    def add(entry: Entry) -> None:
        info = TensorInfo(
            struct_size=ctypes.sizeof(TensorInfo),
            name=entry.name.encode(),
            dtype=entry.dtype.encode(),
            rank=len(entry.shape),
            shape=(c_uint64 * len(entry.shape))(*entry.shape),
            data=entry.address,
            size=entry.size,
        )
        _add(handle, info)

    _open(c_string(path), handle)
    try:
        yield add
        _finish(handle)
    finally:
        _close(handle)
