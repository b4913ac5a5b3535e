"""Device addresses whose pages come and go by priority. So far tested against a fake driver only.

    vbar = ModelVBAR(model_bytes, device=0)
    weight = vbar.alloc(array.nbytes)
    ...
    signature = vbar_fault(weight)
    if signature is None:
        ...  # no room: upload to a temporary
    else:
        if not vbar_signature_compare(signature, filled):
            memx.cuda.copy_to_device_async(weight, array, None, stream)
            filled = signature
        ...  # launch kernels on the stream
        vbar_unpin(weight, stream)

memx/gpu.h has the rules. Failures raise memx.cuda.CudaError.
"""

from __future__ import annotations

import ctypes
import dataclasses
import sys
from ctypes import POINTER, c_char_p, c_int, c_uint8, c_uint64, c_void_p
from typing import Any, TypeAlias

from memx._native import gpu, library
from memx._native.gpu import checked, ordinal, producing, unsigned
from memx._native.library import c_string

__all__ = [
    "PINNED",
    "RESIDENT",
    "ModelVBAR",
    "VBARInfo",
    "vbar_fault",
    "vbar_signature_compare",
    "vbar_unpin",
    "vbars_analyze",
    "vbars_report",
    "vbars_reset_watermark_limits",
]

RESIDENT = 1
PINNED = 2

Signature: TypeAlias = tuple[int, ...]
Allocation: TypeAlias = "tuple[ModelVBAR, int, int]"


@dataclasses.dataclass(frozen=True)
class VBARInfo:
    """A VBAR's state and counters, as memx/gpu.h describes them."""

    base: int
    size: int
    page_size: int
    page_count: int
    rank: int
    watermark_pages: int
    limit_pages: int
    loaded_bytes: int
    pinned_bytes: int
    faults: int
    offloaded_faults: int
    evicted_bytes: int


_OFFLOADED = -1
_ALL_DEVICES = -1
_ANY_STREAM = (1 << 64) - 1

_create = producing("memx_vbar_create", c_int, c_uint64, c_uint64, c_char_p)
_destroy = library.function("memx_vbar_destroy", None, c_void_p)
_alloc = producing("memx_vbar_alloc", c_void_p, c_uint64)
_fault = library.function(
    "memx_vbar_fault", c_int, c_void_p, c_uint64, c_uint64, POINTER(c_uint64), c_uint64
)
_unpin = checked("memx_vbar_unpin", c_void_p, c_uint64, c_uint64, c_void_p)
_prioritize = checked("memx_vbar_prioritize", c_void_p)
_deprioritize = checked("memx_vbar_deprioritize", c_void_p)
_set_watermark = checked("memx_vbar_set_watermark", c_void_p, c_uint64)
_set_watermark_limit = checked("memx_vbar_set_watermark_limit", c_void_p, c_uint64)
_free_memory = producing("memx_vbar_free_memory", c_void_p, c_uint64)
_release_pages = producing("memx_vbar_release_pages", c_void_p)
_get_info = checked("memx_vbar_get_info", c_void_p, c_void_p)
_get_residency = checked("memx_vbar_get_residency", c_void_p, POINTER(c_uint8), c_uint64)
_reset_limits = checked("memx_vbar_reset_watermark_limits", c_int)
_analyze = checked("memx_vbar_analyze", c_int, POINTER(c_uint64), c_char_p, c_uint64)


def _unnamed_stream() -> int:
    """Any stream; but PyTorch's own while that captures, so that the range stays pinned."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized() and cuda.is_current_stream_capturing():
        return gpu.stream_handle(cuda.current_stream())
    return _ANY_STREAM


class ModelVBAR(gpu.Owner):
    """`size` bytes of addresses on a device, with its highest priority. Thread-safe.

    It takes no memory until it is faulted, and is freed with its last allocation or reference.
    """

    def __init__(self, size: int, device: int = 0, *, page_size: int = 0, name: str = "") -> None:
        self.device = ordinal(device)
        self.max_size = int(size)
        self._handle = _create(self.device, self.max_size, page_size, c_string(name))
        self._free_with(_destroy, self._handle)
        info = self.info()
        self.base_addr = info.base
        self.page_size = info.page_size
        self._page_count = info.page_count
        self.offset = 0
        """Where the latest allocation ends."""

    def alloc(self, num_bytes: int) -> Allocation:
        """The next bytes, aligned to 512, as (vbar, address, size). MemoryError if used up."""
        address = _alloc(self._handle, num_bytes)
        self.offset = address + num_bytes - self.base_addr
        return self, address, num_bytes

    def fault(self, alloc: int, size: int) -> Signature | None:
        """Maps and pins the bytes at that address, and returns a serial for each of their pages.

        None means that they are offloaded: nothing is pinned, and a temporary must serve.
        """
        address, size = unsigned(alloc), unsigned(size)
        capacity = min(size // self.page_size + 2, self._page_count)
        serials = (c_uint64 * capacity)()
        code = _fault(self._handle, address, size, serials, capacity)
        if code == _OFFLOADED:
            return None
        if code:
            gpu.raise_error(code)
        return tuple(filter(None, serials))

    def unpin(self, alloc: int, size: int, stream: Any = None) -> None:
        """Undoes one fault, after the work on the bytes has been queued on `stream`.

        Eviction waits for that work; without a stream, for the whole device. While the stream
        captures a graph this raises EBUSY: unpin when the graph will not run again.
        """
        handle = _unnamed_stream() if stream is None else gpu.stream_handle(stream)
        _unpin(self._handle, alloc, size, handle)

    def prioritize(self) -> None:
        """Takes the device's highest priority, and lifts the watermark to the top."""
        _prioritize(self._handle)

    def deprioritize(self) -> None:
        _deprioritize(self._handle)

    def set_watermark(self, size_bytes: int) -> None:
        """Evicts what lies above, and keeps the watermark from rising past it."""
        _set_watermark(self._handle, size_bytes)

    def set_watermark_limit(self, size_bytes: int) -> None:
        """Sets a floor below which pressure cannot push the watermark."""
        _set_watermark_limit(self._handle, size_bytes)

    def free_memory(self, size_bytes: int) -> int:
        """Lowers the watermark until that much is evicted, and returns how much was."""
        return _free_memory(self._handle, int(size_bytes))

    def release_pages(self) -> int:
        """Evicts every page that is not pinned, but keeps the watermark. Returns their bytes."""
        return _release_pages(self._handle)

    def info(self) -> VBARInfo:
        return library.read(VBARInfo, _get_info, self._handle)

    def loaded_size(self) -> int:
        """The bytes of the resident pages."""
        return self.info().loaded_bytes

    def get_nr_pages(self) -> int:
        return self._page_count

    def get_watermark(self) -> int:
        """In pages."""
        return self.info().watermark_pages

    def get_residency(self) -> list[int]:
        """The bits RESIDENT and PINNED, for each page."""
        pages = (c_uint8 * self._page_count)()
        _get_residency(self._handle, pages, len(pages))
        return list(pages)


def vbar_fault(alloc: Allocation) -> Signature | None:
    vbar, address, size = alloc
    return vbar.fault(address, size)


def vbar_unpin(alloc: Allocation | None, stream: Any = None) -> None:
    """None does nothing."""
    if alloc is not None:
        vbar, address, size = alloc
        vbar.unpin(address, size, stream)


def vbar_signature_compare(a: Signature | None, b: Signature | None) -> bool:
    """Whether a range kept its contents between two faults. False if either is None."""
    if a is None or b is None:
        return False
    if len(a) != len(b):
        raise ValueError(f"signatures of {len(a)} and {len(b)} pages are not of one range")
    return a == b


def _one_or_all(device: int | None) -> int:
    return _ALL_DEVICES if device is None else ordinal(device)


def vbars_reset_watermark_limits(device: int | None = None) -> None:
    """Clears the limit of every VBAR on the device, or on all."""
    _reset_limits(_one_or_all(device))


def vbars_analyze(device: int | None = None) -> int:
    """The bytes that VBARs have resident on the device, or on all."""
    loaded = c_uint64()
    _analyze(_one_or_all(device), loaded, None, 0)
    return loaded.value


def vbars_report(device: int | None = None) -> str:
    """A line about each of those VBARs."""
    capacity = 4096
    while True:
        text = ctypes.create_string_buffer(capacity)
        _analyze(_one_or_all(device), c_uint64(), text, capacity)
        if len(text.value) < capacity - 1:
            return text.value.decode()
        capacity *= 4
