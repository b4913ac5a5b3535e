"""The process's one budget and its counters."""

import ctypes
import dataclasses

from memx._native import library


@dataclasses.dataclass(frozen=True)
class Counters:
    """The process's counters, as memx.h describes them. All are 0 until memx has started."""

    fault_backend: str
    io_engine: str
    budget_bytes: int
    managed_bytes: int
    used_bytes: int
    resident_bytes: int
    pool_bytes: int
    buffer_bytes: int
    bookkeeping_bytes: int
    held_bytes: int
    spilled_bytes: int
    peak_used_bytes: int
    faults: int
    stall_nanoseconds: int
    disk_read_bytes: int
    disk_written_bytes: int
    evicted_bytes: int
    read_ahead_frames: int
    read_ahead_hits: int
    overdrafts: int
    pinned_bytes: int = 0
    shared_bytes: int = 0
    proportional_bytes: int = 0


_get_counters = library.checked("memx_get_counters", ctypes.c_void_p)
_set = library.checked("memx_set", ctypes.c_char_p, ctypes.c_char_p)


def stats() -> Counters:
    """What memx uses now and has done so far, in the whole process."""
    return library.read(Counters, _get_counters)


def set_budget(budget: int | str) -> None:
    """Sets the process's one budget: bytes, or text such as "2GiB", "50%" or "auto".

    A lower budget is reached, as far as it can be, before the call returns.
    """
    _set(b"budget", library.size_text(budget))


def apply_budget(budget: int | str | None) -> None:
    if budget is not None:
        set_budget(budget)
