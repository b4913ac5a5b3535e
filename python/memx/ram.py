"""An allocator for PyTorch's large CPU tensors that gives freed memory back.

    from memx import ram

    ram.install()  # large CPU tensors get pages of their own from here on
    ...
    ram.release()  # the freed blocks that were kept for reuse go back to the system

Freed blocks are reused up to a cap, and not kept at all while the machine or the cgroup is short of
memory. Everything happens in the thread that allocates or frees.
"""

import ctypes
import math
from ctypes import POINTER, byref, c_bool, c_int, c_size_t, c_uint32, c_uint64, c_void_p

from memx._native.library import Error, checked, function, last_error
from memx._torch import ram_build

__all__ = ["install", "library", "ranges", "release", "reset_peak", "set_enabled", "stats"]

GB, MB = 2**30, 2**20
STATS = (
    "enabled",
    "live",
    "cached",
    "peak",
    "allocations",
    "hits",
    "fresh",
    "trims",
    "fallbacks",
    "releases",
    "released_bytes",
    "reserved",
)

active = False
"""Whether install() has succeeded."""
settings: dict[str, float] = {}
"""The min_mb, cache_gb and pressure_gb of the latest install(), with the defaults filled in."""

_MANAGED = 1
_DEFAULT = 2**64 - 1
_shim: ctypes.PyDLL | None = None


class _Stats(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("cache_limit_bytes", c_uint64),
        ("pressure_bytes", c_uint64),
        ("live_bytes", c_uint64),
        ("cached_bytes", c_uint64),
        ("peak_bytes", c_uint64),
        ("hits", c_uint64),
        ("fresh", c_uint64),
        ("trims", c_uint64),
        ("releases", c_uint64),
        ("released_bytes", c_uint64),
    ]


class _Range(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t)]


_start_runtime = function("memx_runtime_init", c_int)
_release = function("memx_ram_release", c_uint64)
_set_limits = checked("memx_ram_set_limits", c_uint64, c_uint64)
_get_stats = checked("memx_ram_get_stats", POINTER(_Stats))
_reset_peak = function("memx_ram_reset_peak", None)
_ranges = checked("memx_ram_ranges", POINTER(_Range), c_size_t, POINTER(c_size_t))


def library() -> tuple[ctypes.PyDLL | None, str | None]:
    """(The shim, None), or (None, why there is none). Builds it if need be; installs nothing."""
    global _shim
    if _shim is None:
        try:
            shim = ram_build.load(ram_build.Torch.installed())
        except ram_build.BuildError as error:
            return None, str(error)
        shim.memx_shim_install.argtypes = (c_void_p, c_size_t, c_uint32)
        shim.memx_shim_install.restype = c_bool
        shim.memx_shim_set_enabled.argtypes = (c_bool,)
        shim.memx_shim_set_enabled.restype = None
        shim.memx_shim_enabled.restype = c_bool
        shim.memx_shim_fallbacks.restype = c_uint64
        _shim = shim
    return _shim, None


def install(
    min_mb: float = 1,
    cache_gb: float | None = None,
    pressure_gb: float | None = None,
    *,
    managed: bool = False,
) -> None:
    """Serves CPU tensors of `min_mb` MiB and more from now on. Call it again to change settings.

    `cache_gb` caps the freed blocks that are kept: by default 5% of RAM, and at most 2 GiB. None
    are kept while less than `pressure_gb` is available: by default the cap plus a margin of 10% of
    RAM and at least 4 GiB. A cgroup's limit counts as the RAM, and the margin stays within a
    quarter of it.

    With `managed` the tensors live under memx's budget, compressed or on disk when it is short.

    Raises RuntimeError, which says why, if the allocator cannot be used here.
    """
    global active
    least = _bytes("min_mb", min_mb, MB)
    cache = _DEFAULT if cache_gb is None else _bytes("cache_gb", cache_gb, GB)
    pressure = _DEFAULT if pressure_gb is None else _bytes("pressure_gb", pressure_gb, GB)
    shim, reason = library()
    if shim is None:
        raise _unusable(reason)
    # A bad setting or a refusing kernel should fail here, and not at some later tensor.
    if managed and _start_runtime() != 0:
        raise _unusable(last_error())
    if managed:
        from memx._torch import device_copies

        # For good, as the tensors may outlast any later setting.
        device_copies.guard_for(install)
    try:
        _set_limits(cache, pressure)
    except Error as error:
        raise _unusable(error) from error
    calls = (c_void_p * 3)(*map(_address, ("memx_ram_alloc", "memx_ram_free", "memx_last_error")))
    if not shim.memx_shim_install(calls, least, _MANAGED if managed else 0):
        raise _unusable("another library has given PyTorch a CPU allocator of higher priority")
    active = True
    now = _read_stats()
    settings.update(
        min_mb=min_mb,
        cache_gb=round(now.cache_limit_bytes / GB, 2),
        pressure_gb=round(now.pressure_bytes / GB, 2),
    )


def set_enabled(enabled: bool) -> None:
    """Chooses between this allocator and PyTorch's for new tensors. Old ones are not affected."""
    if active and _shim is not None:
        _shim.memx_shim_set_enabled(bool(enabled))
    elif enabled:
        raise RuntimeError("memx.ram is not installed; call memx.ram.install() first")


def release() -> None:
    """Gives the freed blocks that were kept for reuse back to the system."""
    _release()
    # The small tensors leave holes in glibc's heap.
    if active and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(c_size_t(0))


def reset_peak() -> None:
    """Starts stats()["peak"] again from the present."""
    _reset_peak()


def stats() -> dict[str, int]:
    """The counters named in STATS.

    In bytes: `live`, `cached`, their sum `reserved` and its `peak`, and `released_bytes`. Counts:
    `allocations`, which are `hits` or `fresh`; `trims`, blocks that the cap had no room for;
    `releases`, times the cache was emptied; `fallbacks`, large requests that were left to PyTorch.
    """
    now = _read_stats()
    return {
        "enabled": int(_shim.memx_shim_enabled()) if _shim else 0,
        "live": now.live_bytes,
        "cached": now.cached_bytes,
        "peak": now.peak_bytes,
        "allocations": now.hits + now.fresh,
        "hits": now.hits,
        "fresh": now.fresh,
        "trims": now.trims,
        "fallbacks": _shim.memx_shim_fallbacks() if _shim else 0,
        "releases": now.releases,
        "released_bytes": now.released_bytes,
        "reserved": now.live_bytes + now.cached_bytes,
    }


def ranges() -> list[tuple[int, int]]:
    """The address and size of each live or cached block, in the order of addresses."""
    count = c_size_t(256)
    while True:
        found = (_Range * count.value)()
        _ranges(found, len(found), byref(count))
        if count.value <= len(found):
            return [(block.data, block.size) for block in found[: count.value]]


def _bytes(name: str, value: float, unit: int) -> int:
    if math.isnan(value) or value < 0:
        raise ValueError(f"{name} is {value}; it must be 0 or more")
    return int(min(value * unit, _DEFAULT - 1))


def _unusable(reason: object) -> RuntimeError:
    return RuntimeError(f"memx.ram cannot be used: {reason}")


def _address(name: str) -> int | None:
    call = function(name, c_int)
    return ctypes.cast(call, c_void_p).value  # type: ignore[arg-type]


def _read_stats() -> _Stats:
    values = _Stats(ctypes.sizeof(_Stats))
    _get_stats(byref(values))
    return values
