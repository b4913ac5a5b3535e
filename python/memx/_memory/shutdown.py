"""Stopping the runtime without taking memory from under a view. Thread-safe."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from memx._native.runtime_calls import Calls
from memx._native.structs import Stats

# Held from finding the runtime empty until it has stopped, so that no allocation starts between.
_lock = threading.RLock()
_under_way: set[object] = set()


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    _under_way.clear()


os.register_at_fork(after_in_child=_forget_other_threads)


@contextmanager
def allocating() -> Iterator[None]:
    """Keeps the runtime from being stopped. Any number of threads may be inside."""
    token = object()
    with _lock:
        _under_way.add(token)
    try:
        yield
    finally:
        _under_way.discard(token)


def shut_down_if_empty(calls: Calls) -> None:
    with _lock:
        if _under_way:
            return
        # The library's shutdown frees what is left, whoever still points at it.
        stats = Stats()
        if calls.unchecked("get_stats", ctypes.byref(stats)) == 0 and stats.virtual_bytes == 0:
            calls.unchecked("shutdown")
