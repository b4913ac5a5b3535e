"""GPU memory and copies, through the CUDA driver. So far tested against a fake driver only.

    weights = memx.cuda.DeviceBuffer(array.nbytes)
    memx.cuda.copy_to_device(weights, array)

The device side of a copy is a DeviceBuffer, an allocation of a ModelVBAR, or a contiguous PyTorch
CUDA tensor. The host side is an address, a PinnedBuffer, a contiguous CPU tensor, or anything with
the buffer protocol; it may be managed memory. Without a driver every call raises CudaError.
"""

from __future__ import annotations

import dataclasses
from ctypes import POINTER, c_int, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from memx._native import gpu, library
from memx._native.gpu import CudaError, OutOfMemoryError, checked, ordinal, producing, stream_handle

__all__ = [
    "CudaError",
    "DeviceBuffer",
    "DeviceInfo",
    "OutOfMemoryError",
    "PinnedBuffer",
    "Stream",
    "copy_device_to_device",
    "copy_device_to_device_async",
    "copy_device_to_device_offset",
    "copy_to_device",
    "copy_to_device_async",
    "copy_to_device_async_raw_stream",
    "copy_to_host",
    "copy_to_host_async",
    "device_count",
    "device_info",
    "get_memory_info",
    "is_available",
    "make_room",
    "release_captured",
    "set_budget",
    "set_headroom",
    "synchronize",
    "trim",
]


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    """A device's memory, as memx/gpu.h describes it."""

    free_bytes: int
    total_bytes: int
    budget_bytes: int
    headroom_bytes: int
    mapped_bytes: int
    allocated_bytes: int


_DEFAULT_HEADROOM = (1 << 64) - 1
_COPY = (c_int, c_uint64, c_uint64, c_uint64)

_count = checked("memx_gpu_count", POINTER(c_int))
_get_info = checked("memx_gpu_get_info", c_int, c_void_p)
_set_budget = checked("memx_gpu_set_budget", c_int, c_uint64)
_set_headroom = checked("memx_gpu_set_headroom", c_int, c_uint64)
_make_room = producing("memx_gpu_make_room", c_int, c_uint64)
_synchronize = checked("memx_gpu_synchronize", c_int)
_stream_create = producing("memx_gpu_stream_create", c_int)
_stream_destroy = library.function("memx_gpu_stream_destroy", c_int, c_int, c_void_p)
_stream_synchronize = checked("memx_gpu_stream_synchronize", c_int, c_void_p)
_alloc = producing("memx_gpu_alloc", c_int, c_uint64)
_free = library.function("memx_gpu_free", c_int, c_int, c_uint64)
_alloc_pinned = producing("memx_gpu_alloc_pinned", c_int, c_uint64)
_free_pinned = library.function("memx_gpu_free_pinned", c_int, c_int, c_void_p)
_upload = checked("memx_gpu_upload", *_COPY)
_upload_async = checked("memx_gpu_upload_async", *_COPY, c_void_p)
_download = checked("memx_gpu_download", *_COPY)
_download_async = checked("memx_gpu_download_async", *_COPY, c_void_p)
_copy = checked("memx_gpu_copy", *_COPY)
_copy_async = checked("memx_gpu_copy_async", *_COPY, c_void_p)
_copy_at = checked("memx_gpu_copy_at", c_int, *[c_uint64] * 7)
_trim = checked("memx_gpu_trim", c_int)
_release_captured = checked("memx_gpu_release_captured", c_int)


def device_count() -> int:
    """The number of GPUs. Having none is a CudaError that gives the cause."""
    count = c_int()
    _count(count)
    return count.value


def is_available() -> bool:
    """Whether there is a GPU that this process can use."""
    try:
        device_count()
    except CudaError:
        return False
    return True


def device_info(device: int = 0) -> DeviceInfo:
    return library.read(DeviceInfo, _get_info, ordinal(device))


def get_memory_info(device: int = 0) -> tuple[int, int]:
    """The card's free and total bytes, from the driver."""
    info = device_info(device)
    return info.free_bytes, info.total_bytes


def set_budget(size_bytes: int | None, device: int = 0) -> None:
    """Caps memx's memory on the device, and evicts down to that. None is the whole card."""
    if size_bytes == 0:
        raise ValueError("a budget of 0 bytes has room for nothing; None is the whole card")
    _set_budget(ordinal(device), 0 if size_bytes is None else size_bytes)


def set_headroom(size_bytes: int | None, device: int = 0) -> None:
    """Sets what VBAR pages leave free on the card. None is a sixteenth, and at most 256 MiB."""
    _set_headroom(ordinal(device), _DEFAULT_HEADROOM if size_bytes is None else size_bytes)


def make_room(size_bytes: int, device: int = 0) -> int:
    """Evicts VBAR pages until another allocator could take that much. Returns the bytes evicted."""
    return _make_room(ordinal(device), size_bytes)


def synchronize(device: int = 0) -> None:
    """Waits for all work on the device."""
    _synchronize(ordinal(device))


def trim(device: int = 0) -> None:
    """Gives the idle staging buffers back to the host's budget."""
    _trim(ordinal(device))


def release_captured(device: int = 0) -> None:
    """Frees the sources that captured uploads have kept. Their graphs must not run again."""
    _release_captured(ordinal(device))


class Stream(gpu.Owner):
    """A stream that does not synchronise with the default one. `cuda_stream` is its raw handle."""

    def __init__(self, device: int = 0) -> None:
        self.device = ordinal(device)
        self.cuda_stream = _stream_create(self.device)
        self._free_with(_stream_destroy, self.device, self.cuda_stream)

    def synchronize(self) -> None:
        _stream_synchronize(self.device, self.cuda_stream)


class DeviceBuffer(gpu.Owner):
    """`nbytes` of device memory at `ptr`. Dropping the last reference waits for the device."""

    def __init__(self, nbytes: int, device: int = 0) -> None:
        self.device = ordinal(device)
        self.nbytes = gpu.unsigned(nbytes)
        self.ptr = _alloc(self.device, self.nbytes)
        self._free_with(_free, self.device, self.ptr)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"shape": (self.nbytes,), "typestr": "|u1", "data": (self.ptr, False), "version": 2}


class PinnedBuffer(gpu.Owner):
    """`nbytes` of page-locked host memory at `ptr`, inside the host's budget.

    numpy.asarray() gives its bytes, and keeps it alive. Dropping the last reference waits for all
    devices in use.
    """

    def __init__(self, nbytes: int, device: int = 0) -> None:
        self.device = ordinal(device)
        self.nbytes = gpu.unsigned(nbytes)
        self.ptr = _alloc_pinned(self.device, self.nbytes)
        self._free_with(_free_pinned, self.device, self.ptr)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        # NumPy refuses a null address, even for no bytes.
        data = (self.ptr, False) if self.nbytes else bytearray()
        return {"shape": (self.nbytes,), "typestr": "|u1", "data": data, "version": 3}


class _DeviceRange(NamedTuple):
    device: int
    address: int
    size: int


def _tensor_range(tensor: Any, kind: str) -> tuple[int, int]:
    if tensor.device.type != kind or not tensor.is_contiguous():
        raise ValueError(f"expected a contiguous tensor on a device of type {kind!r}")
    return tensor.data_ptr(), tensor.numel() * tensor.element_size()


def _on_device(array: Any) -> _DeviceRange:
    if isinstance(array, DeviceBuffer):
        return _DeviceRange(array.device, array.ptr, array.nbytes)
    if isinstance(array, tuple):
        vbar, address, size = array
        return _DeviceRange(vbar.device, address, size)
    if hasattr(array, "data_ptr"):
        return _DeviceRange(array.device.index, *_tensor_range(array, "cuda"))
    raise TypeError(
        f"expected a DeviceBuffer, a VBAR allocation or a CUDA tensor, not {type(array).__name__}"
    )


def _on_host(host: Any, written: bool) -> tuple[int, int | None]:
    """The address, and the size unless only an address was given."""
    if isinstance(host, int | np.integer):
        return int(host), None
    if isinstance(host, PinnedBuffer):
        return host.ptr, host.nbytes
    if hasattr(host, "data_ptr"):
        return _tensor_range(host, "cpu")
    view = memoryview(host)
    if not view.c_contiguous:
        raise ValueError("the host buffer is not contiguous")
    if written and view.readonly:
        raise ValueError("the host buffer is read-only")
    return np.frombuffer(view, np.uint8).ctypes.data, view.nbytes


def _pair(array: Any, host: Any, size: int | None, *, written: bool) -> tuple[_DeviceRange, int]:
    """The device range that takes part in a copy, and the host's address."""
    there = _on_device(array)
    address, host_size = _on_host(host, written)
    if size is None:
        if host_size is None:
            raise TypeError("a copy with a raw host address needs size_bytes")
        size = there.size if written else host_size
    for side, room in (("device", there.size), ("host", host_size)):
        if room is not None and size > room:
            raise ValueError(f"cannot copy {size} bytes: the {side} buffer has {room}")
    return there._replace(size=size), address


def copy_to_device(dst: Any, src_ptr: Any, size_bytes: int | None = None) -> None:
    """Copies to the start of `dst`, by default all of the source. Complete on return."""
    there, address = _pair(dst, src_ptr, size_bytes, written=False)
    _upload(there.device, there.address, address, there.size)


def copy_to_device_async(dst: Any, src_ptr: Any, size_bytes: int | None, stream: Any) -> None:
    """Queues that copy. A pinned source is read when it runs; any other has been read on return."""
    there, address = _pair(dst, src_ptr, size_bytes, written=False)
    _upload_async(there.device, there.address, address, there.size, stream_handle(stream))


def copy_to_device_async_raw_stream(
    dst: Any, src_ptr: Any, size_bytes: int | None, stream_handle: int
) -> None:
    """The same on a cudaStream_t. Both work while the stream captures a graph."""
    copy_to_device_async(dst, src_ptr, size_bytes, stream_handle)


def copy_to_host(dst_ptr: Any, src: Any, size_bytes: int | None = None) -> None:
    """Copies from the start of `src`, by default all of it. Complete on return."""
    there, address = _pair(src, dst_ptr, size_bytes, written=True)
    _download(there.device, address, there.address, there.size)


def copy_to_host_async(dst_ptr: Any, src: Any, size_bytes: int | None, stream: Any) -> None:
    """Queues that copy, and waits for it unless the destination is pinned."""
    there, address = _pair(src, dst_ptr, size_bytes, written=True)
    _download_async(there.device, address, there.address, there.size, stream_handle(stream))


def _both(dst: Any, src: Any, *, whole: bool) -> tuple[_DeviceRange, _DeviceRange]:
    to, source = _on_device(dst), _on_device(src)
    if to.device != source.device:
        raise ValueError(f"dst is on GPU {to.device} and src on {source.device}; copy via the host")
    if whole and to.size != source.size:
        raise ValueError(f"dst has {to.size} bytes and src has {source.size}")
    return to, source


def copy_device_to_device(dst: Any, src: Any) -> None:
    """Copies between two buffers of one size on one device. Complete on return."""
    to, source = _both(dst, src, whole=True)
    _copy(to.device, to.address, source.address, to.size)


def copy_device_to_device_async(dst: Any, src: Any, stream: Any) -> None:
    """Queues that copy."""
    to, source = _both(dst, src, whole=True)
    _copy_async(to.device, to.address, source.address, to.size, stream_handle(stream))


def copy_device_to_device_offset(
    dst: Any, dst_offset_bytes: int, src: Any, src_offset_bytes: int, size_bytes: int
) -> None:
    """Copies between parts of two buffers, which are checked. Complete on return."""
    to, source = _both(dst, src, whole=False)
    _copy_at(
        to.device,
        *(to.address, to.size, dst_offset_bytes),
        *(source.address, source.size, src_offset_bytes),
        size_bytes,
    )
