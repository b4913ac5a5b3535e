"""Keeps memx's handler for SIGSEGV in front, where it pages with signals.

faulthandler and every DataLoader worker install handlers that take any fault for a crash. Once memx
is in front again they still get the real crashes.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from memx import _library, _patching

_restore = _library.function("memx_restore_fault_handler", None)


def _then_restoring(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return original(*arguments, **options)
        finally:
            _restore()

    return call


def guard_workers() -> None:
    if (module := "torch.utils.data._utils.signal_handling") in sys.modules:
        _patching.wrap(module, "_set_worker_signal_handlers", _then_restoring)


def guard() -> None:
    """Call once, on import: memx can start in any call."""
    for name in ("enable", "disable"):
        _patching.wrap("faulthandler", name, _then_restoring)
    # A spawned worker imports memx while it unpickles its data set, before it sets its handlers.
    guard_workers()
    os.register_at_fork(after_in_child=guard_workers)
