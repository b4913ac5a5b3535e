"""Owners of managed memory. Tensors refer to them, and nothing but the last reference frees one."""

from __future__ import annotations

import ctypes
import dataclasses
import os
import threading
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from memx import _library
from memx._library import c_string, checked, function
from memx.runtime import MEMX_TENSOR_LAYOUT_UNKNOWN, TensorDesc, tensor_desc
from memx.runtime._shutdown import allocating

StrPath: TypeAlias = str | os.PathLike[str]

_MODEL_WRITABLE = 1


class _TensorInfo(ctypes.Structure):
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
_model_tensor_at = checked("memx_model_tensor_at", c_void_p, c_size_t, POINTER(_TensorInfo))
_model_hold = checked("memx_model_hold", c_void_p, c_void_p, c_size_t)
_model_release = checked("memx_model_release", c_void_p, c_void_p, c_size_t)
_model_sleep = checked("memx_model_sleep", c_void_p, c_uint32)
_model_wake = checked("memx_model_wake", c_void_p)
_context_create = checked("memx_runtime_context_create", c_char_p, POINTER(c_void_p))
_context_destroy = function("memx_runtime_context_destroy", c_int, c_void_p)
_context_sleep = checked("memx_context_sleep", c_void_p, c_uint32)
_context_wake = checked("memx_context_wake", c_void_p)
_context_free = function("memx_runtime_context_free", None, c_void_p, c_void_p)
_context_malloc = _library.allocating(
    "memx_runtime_context_malloc_tensor", c_void_p, c_size_t, POINTER(TensorDesc)
)
_is_allocated = function("memx_runtime_owns_pointer", c_int, c_void_p)
_sleep = checked("memx_sleep", c_void_p, c_size_t, c_uint32)
_wake = checked("memx_wake", c_void_p, c_size_t)
_hold = checked("memx_hold", c_void_p, c_size_t)
_release = checked("memx_release", c_void_p, c_size_t)

# Reentrant, as a finalizer that runs inside the lock may come back here.
_lock = threading.RLock()
_files: weakref.WeakSet[ModelFile] = weakref.WeakSet()
_blocks: weakref.WeakSet[Block] = weakref.WeakSet()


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
        with _lock:
            _files.add(self)

    def _entry(self, index: int) -> Entry:
        info = _TensorInfo(struct_size=ctypes.sizeof(_TensorInfo))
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


class Heap:
    """Allocations of one role that sleep and wake together. Thread-safe."""

    def __init__(self, name: str, role: int) -> None:
        self.name = name
        self.role = role
        self.handle = c_void_p()
        _context_create(name.encode(), self.handle)
        _when_unreachable(self, _context_destroy, self.handle)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty; whoever is copied along with it allocates anew."""
        return Heap, (self.name, self.role)

    def sleep(self, depth: int) -> None:
        _context_sleep(self.handle, depth)

    def wake(self) -> None:
        _context_wake(self.handle)


def _free(heap: Heap, address: int) -> None:
    _context_free(heap.handle, address)


class Block:
    """One allocation, zeroed. `dtype` is a MEMX_TENSOR_DTYPE, which chooses the codec."""

    def __init__(self, heap: Heap, size: int, dtype: int) -> None:
        descriptor = tensor_desc(heap.role, dtype, MEMX_TENSOR_LAYOUT_UNKNOWN, flags=0)
        self.heap = heap
        with allocating():
            self.start = _context_malloc(heap.handle, size, descriptor)
        self.end = self.start + size
        # The finalizer holds the heap, so that the context is destroyed after its last block.
        _when_unreachable(self, _free, heap, self.start)
        with _lock:
            _blocks.add(self)


@dataclasses.dataclass(frozen=True)
class Loose:
    """Managed bytes that belong to no Heap: a tensor of memx.ram, or a view of an Allocation."""

    span: range

    def sleep(self, depth: int) -> None:
        _sleep(self.span.start, len(self.span), depth)

    def wake(self) -> None:
        _wake(self.span.start, len(self.span))


def open_files() -> list[ModelFile]:
    with _lock:
        return list(_files)


def live_blocks() -> list[Block]:
    with _lock:
        return list(_blocks)


def file_at(address: int) -> ModelFile | None:
    return next((file for file in open_files() if file.start <= address < file.end), None)


def is_managed(address: int) -> bool:
    return bool(_is_allocated(address)) or file_at(address) is not None


def hold(address: int, size: int) -> Callable[[], None]:
    """Holds a range if it is managed, and returns what undoes that."""
    if (file := file_at(address)) is not None:
        file.hold(address, size)
        return lambda: file.release(address, size)
    if _is_allocated(address):
        _hold(address, size)
        return lambda: _release(address, size)
    return lambda: None
