"""The calls of memx/gpu_model.h: a VBAR that is bound to tensors in host memory."""

from __future__ import annotations

import ctypes
import dataclasses
import errno
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p

from memx._memory import owners
from memx._native import library
from memx._native.gpu import checked, raise_error


@dataclasses.dataclass(frozen=True)
class FeedStats:
    """A feed's counters, as memx/gpu_model.h describes them."""

    has_kernel: int
    tensor_bytes: int
    resident_bytes: int
    temporary_bytes: int
    pool_bytes: int
    delivered_bytes: int
    prefetched_bytes: int
    sent_bytes: int
    packed_bytes: int


@dataclasses.dataclass(frozen=True)
class Source:
    """Host memory, which `owner` keeps alive. `dtype` is as safetensors spells it."""

    owner: object
    address: int
    size: int
    dtype: str
    slices: int


class _RawSource(ctypes.Structure):
    _fields_ = [("model", c_void_p), ("data", c_void_p), ("size", c_size_t), ("dtype", c_char_p)]


class _Options(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("device", c_int32),
        ("flags", c_uint32),
        ("vram_budget", c_char_p),
        ("page_bytes", c_uint64),
        ("pool_bytes", c_uint64),
        ("slice_counts", POINTER(c_uint32)),
    ]


_bind = checked(
    "memx_vbar_bind_tensors", POINTER(_RawSource), c_size_t, POINTER(_Options), POINTER(c_void_p)
)
_unbind = library.function("memx_vbar_unbind", None, c_void_p)
_prioritize = checked("memx_vbar_prioritize_feed", c_void_p)
_release_captured = checked("memx_vbar_release_captured", c_void_p)
_sleep = checked("memx_vbar_sleep", c_void_p, c_uint32)
_wake = checked("memx_vbar_wake", c_void_p)
_get_stats = checked("memx_vbar_get_feed_stats", c_void_p, c_void_p)
_RUN = (c_void_p, c_size_t, c_size_t, c_void_p)
_acquire = library.function("memx_vbar_acquire", c_int, *_RUN, c_void_p)
_acquire_slices = library.function(
    "memx_vbar_acquire_slices", c_int, *_RUN[:3], c_void_p, c_size_t, c_void_p, c_void_p
)
_release = library.function("memx_vbar_release", c_int, *_RUN)


def _free(handle: c_void_p, sources: ctypes.py_object[list[Source]]) -> None:
    _unbind(handle)
    ctypes.pythonapi.Py_DecRef(sources)


def _try_again(code: int, call: Callable[..., int], *arguments: object) -> None:
    """What PyTorch keeps for later may be all that is in the way."""
    from memx._cuda import pytorch

    if code == errno.ENOMEM:
        pytorch.free_idle_segments()
        code = call(*arguments)
    if code:
        raise_error(code)


def _raw(source: Source) -> _RawSource:
    file = owners.file_at(source.address)
    return _RawSource(file and file._handle, source.address, source.size, source.dtype.encode())


class Feed:
    """What brings a model's weights to its GPU. Get it from memx.feed_of(). Thread-safe."""

    def __init__(self, sources: Sequence[Source], device: int, vram_budget: bytes | None) -> None:
        self._handle = c_void_p()
        options = _Options(ctypes.sizeof(_Options), device, vram_budget=vram_budget)
        options.slice_counts = (c_uint32 * len(sources))(*(source.slices for source in sources))
        _bind((_RawSource * len(sources))(*map(_raw, sources)), len(sources), options, self._handle)
        # The feed's own reference, as its thread may read them while Python is shutting down.
        kept = ctypes.py_object(list(sources))
        ctypes.pythonapi.Py_IncRef(kept)
        # Not at exit, when the driver may be gone.
        weakref.finalize(self, _free, self._handle, kept).atexit = False

    def __reduce__(self) -> str:
        raise TypeError("a model that memx pages to a GPU cannot be copied; use its state_dict()")

    def stats(self) -> FeedStats:
        return library.read(FeedStats, _get_stats, self._handle)

    def prioritize(self) -> None:
        """Lets this model take the GPU's memory from the others, as the newest one does."""
        _prioritize(self._handle)

    def release_captured(self) -> None:
        """Unpins the weights that CUDA graphs have captured. Those must not be replayed again."""
        _release_captured(self._handle)

    def _acquire(self, first: int, count: int, stream: int, addresses: int) -> None:
        if code := _acquire(self._handle, first, count, stream, addresses):
            _try_again(code, _acquire, self._handle, first, count, stream, addresses)

    def _acquire_slices(
        self, first: int, count: int, stream: int, addresses: int, choose: Callable[[], set[int]]
    ) -> None:
        """Calls `choose` only if the tensors are not resident."""
        run = self._handle, first, count
        listed: tuple[object, int] = None, 0
        code = _acquire_slices(*run, *listed, stream, addresses)
        if code == errno.EAGAIN:
            chosen = choose()
            listed = (c_uint32 * len(chosen))(*chosen), len(chosen)
            code = _acquire_slices(*run, *listed, stream, addresses)
        if code:
            _try_again(code, _acquire_slices, *run, *listed, stream, addresses)

    def _release(self, first: int, count: int, stream: int) -> None:
        if code := _release(self._handle, first, count, stream):
            raise_error(code)

    def sleep(self, depth: int) -> None:
        _sleep(self._handle, depth)

    def wake(self) -> None:
        _wake(self._handle)
