"""Wrapping other libraries' functions, where they have no hook for what managed memory needs."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any


@functools.cache
def wrap(module_name: str, name: str, wrapper: Callable[[Any], Any]) -> None:
    """Replaces a function with wrapper(function), once, if it exists. `name` may be dotted."""
    if importlib.util.find_spec(module_name.partition(".")[0]) is None:
        return
    *path, last = name.split(".")
    owner = functools.reduce(getattr, path, importlib.import_module(module_name))
    if hasattr(owner, last):
        setattr(owner, last, wrapper(getattr(owner, last)))
