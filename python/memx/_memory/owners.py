"""Owners of managed memory. Tensors refer to them, and nothing but the last reference frees one."""

from __future__ import annotations

import bisect
import ctypes
import dataclasses
import os
import threading
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np
import numpy.typing as npt

from memx._memory.shutdown import allocating
from memx._native import library
from memx._native.constants import MEMX_TENSOR_LAYOUT_UNKNOWN
from memx._native.library import Error, StrPath, c_string, checked, function
from memx._native.requests import tensor_desc
from memx._native.runtime_calls import CALLS

_MODEL_WRITABLE = 1


class TensorInfo(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_size_t),
        ("shape", POINTER(c_uint64)),
        ("data", c_void_p),
        ("size", c_size_t),
    ]


_model_open = checked("memx_model_open", c_char_p, c_uint32, POINTER(c_void_p))
_model_close = function("memx_model_close", None, c_void_p)
_model_tensor_count = function("memx_model_tensor_count", c_size_t, c_void_p)
_model_tensor_at = checked("memx_model_tensor_at", c_void_p, c_size_t, POINTER(TensorInfo))
_model_hold = checked("memx_model_hold", c_void_p, c_void_p, c_size_t)
_model_release = checked("memx_model_release", c_void_p, c_void_p, c_size_t)
_model_sleep = checked("memx_model_sleep", c_void_p, c_uint32)
_model_wake = checked("memx_model_wake", c_void_p)
_model_is_unchanged = checked(
    "memx_model_is_unchanged", c_void_p, c_void_p, c_size_t, POINTER(c_int)
)
_model_prefetch = checked("memx_model_prefetch", c_void_p, c_void_p, c_size_t)
_context_sleep = checked("memx_context_sleep", c_void_p, c_uint32)
_context_wake = checked("memx_context_wake", c_void_p)
_sleep = checked("memx_sleep", c_void_p, c_size_t, c_uint32)
_wake = checked("memx_wake", c_void_p, c_size_t)
_hold = checked("memx_hold", c_void_p, c_size_t)
_release = checked("memx_release", c_void_p, c_size_t)

# Reentrant, as a finalizer that runs inside the lock may come back here.
_lock = threading.RLock()
# By start. Replaced and never changed, so it can be searched without the lock.
_files: list[tuple[int, weakref.ref[ModelFile]]] = []
# By start.
_blocks: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _when_unreachable(owner: object, free: Callable[..., object], *arguments: object) -> None:
    # Not at exit: other exit handlers and daemon threads may still use the tensors.
    weakref.finalize(owner, free, *arguments).atexit = False


class _Exported:
    """Bytes as NumPy takes them. The array keeps this object, and so the owner, alive."""

    def __init__(self, owner: object, address: int, size: int, writable: bool) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, not writable),
        }


def bytes_at(owner: object, address: int, size: int, writable: bool) -> npt.NDArray[np.uint8]:
    return np.asarray(_Exported(owner, address, size, writable))


@dataclasses.dataclass(frozen=True)
class Entry:
    """One tensor of a file. `dtype` is as safetensors spells it."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    address: int
    size: int


class ModelFile:
    """An open model. `identities` are the files that it reads tensors from. Thread-safe."""

    def __init__(self, path: StrPath, writable: bool) -> None:
        self.path = os.fspath(path)
        self.writable = writable
        self._handle = c_void_p()
        _model_open(c_string(path), _MODEL_WRITABLE if writable else 0, self._handle)
        _when_unreachable(self, _model_close, self._handle)
        self.identities = [os.stat(path)]
        self.entries = [self._entry(index) for index in range(_model_tensor_count(self._handle))]
        self.start = min((entry.address for entry in self.entries), default=0)
        self.end = max((entry.address + entry.size for entry in self.entries), default=0)
        _register(self)

    def _entry(self, index: int) -> Entry:
        info = TensorInfo(struct_size=ctypes.sizeof(TensorInfo))
        _model_tensor_at(self._handle, index, info)
        name, dtype = (text.decode(errors="surrogateescape") for text in (info.name, info.dtype))
        shape = tuple(info.shape[axis] for axis in range(info.rank))
        return Entry(name, dtype, shape, info.data, info.size)

    def sleep(self, depth: int) -> None:
        _model_sleep(self._handle, depth)

    def wake(self) -> None:
        _model_wake(self._handle)

    def hold(self, address: int, size: int) -> None:
        _model_hold(self._handle, address, size)

    def release(self, address: int, size: int) -> None:
        _model_release(self._handle, address, size)

    def prefetch(self, address: int, size: int) -> None:
        _model_prefetch(self._handle, address, size)

    def is_unchanged(self, address: int, size: int) -> bool:
        """Whether the range is sure to have the file's bytes."""
        unchanged = c_int()
        _model_is_unchanged(self._handle, address, size, unchanged)
        return bool(unchanged)


class Heap:
    """Allocations of one role that sleep and wake together. Thread-safe."""

    def __init__(self, name: str, role: int) -> None:
        self.name = name
        self.role = role
        self.handle = c_void_p()
        CALLS.do("context_create", os.fsencode(name), ctypes.byref(self.handle))
        _when_unreachable(self, CALLS.unchecked, "context_destroy", self.handle)

    def sleep(self, depth: int) -> None:
        _context_sleep(self.handle, depth)

    def wake(self) -> None:
        _context_wake(self.handle)


def _free(heap: Heap, address: int) -> None:
    CALLS.unchecked("context_free", heap.handle, address)


class Block:
    """One allocation, zeroed. `dtype` is a MEMX_TENSOR_DTYPE, which chooses the codec."""

    def __init__(self, heap: Heap, size: int, dtype: int) -> None:
        descriptor = tensor_desc(heap.role, dtype, MEMX_TENSOR_LAYOUT_UNKNOWN, flags=0)
        self.heap = heap
        with allocating():
            address = CALLS.unchecked(
                "context_malloc_tensor", heap.handle, size, ctypes.byref(descriptor)
            )
        if address is None:
            raise Error(ctypes.get_errno(), library.last_error())
        self.start: int = address
        self.end = self.start + size
        # The finalizer holds the heap, so that the context is destroyed after its last block.
        _when_unreachable(self, _free, heap, self.start)
        with _lock:
            _blocks[self.start] = self


@dataclasses.dataclass(frozen=True)
class Loose:
    """Managed bytes that belong to no Heap: a tensor of memx.ram, or a view of an Allocation."""

    span: range

    def sleep(self, depth: int) -> None:
        _sleep(self.span.start, len(self.span), depth)

    def wake(self) -> None:
        _wake(self.span.start, len(self.span))


def _register(file: ModelFile) -> None:
    global _files
    with _lock:
        alive = (each for each in (*open_files(), file) if each.end > 0)
        _files = sorted(((each.start, weakref.ref(each)) for each in alive), key=_first)


def _first(pair: tuple[int, object]) -> int:
    return pair[0]


def open_files() -> list[ModelFile]:
    """Those with tensors, in the order of their addresses."""
    return [file for _, reference in _files if (file := reference()) is not None]


def live_blocks() -> list[Block]:
    with _lock:
        return list(_blocks.values())


def is_block(address: int) -> bool:
    return address in _blocks


def file_at(address: int) -> ModelFile | None:
    files = _files
    below = bisect.bisect_right(files, address, key=_first)
    file = files[below - 1][1]() if below else None
    return file if file is not None and address < file.end else None


def is_allocated(address: int) -> bool:
    return bool(CALLS.unchecked("owns_pointer", address))


def is_managed(address: int) -> bool:
    return file_at(address) is not None or is_allocated(address)


def hold(address: int, size: int) -> Callable[[], None]:
    """Holds a range if it is managed, and returns what undoes that."""
    if (file := file_at(address)) is not None:
        file.hold(address, size)
        return lambda: file.release(address, size)
    if is_allocated(address):
        _hold(address, size)
        return lambda: _release(address, size)
    return lambda: None
