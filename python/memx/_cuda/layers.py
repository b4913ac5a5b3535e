"""Gives a layer plain device tensors during its forward(), so that it runs at full speed.

Everything would work without this, since a PagedWeight fetches itself for each operation.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from memx._cuda import pytorch
from memx._cuda.allocator import ALLOCATOR
from memx._cuda.experts import Choice, is_experts
from memx._cuda.lent import DATA_WATCH, read_only_error, storage_id, without_aliases
from memx._cuda.weights import PagedWeight, Store

# A Slot's fields, the weight that rests there, the one that is lent, and that one's version.
_Swap = tuple[dict[str, Any], str, dict[str, Any], PagedWeight, torch.Tensor, int]
_LISTS = (torch.nn.ModuleList, torch.nn.ModuleDict)


class Slot(NamedTuple):
    """Where a module keeps a parameter."""

    table: dict[str, Any]
    name: str
    attributes: dict[str, Any]


def _slots(modules: Iterable[torch.nn.Module]) -> list[Slot]:
    return [
        Slot(module._parameters, name, vars(module))
        for module in modules
        for name, parameter in module._parameters.items()
        if parameter is not None
    ]


def _is_replaced(module: torch.nn.Module) -> bool:
    """Whether a kernel stands in for its forward(), and so reads its parts' weights itself."""
    return "forward" in vars(module)


def _experts_in(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    if not _is_replaced(module):
        for child in module.children():
            yield from [child] if is_experts(child) else _experts_in(child)


def split(
    module: torch.nn.Module, most_bytes: int, seen: set[torch.nn.Module]
) -> Iterator[tuple[torch.nn.Module, list[Slot]]]:
    """The layers and their parameters: the largest modules that have no list of modules inside.

    Such a list holds either the layers themselves, or experts of which a pass uses only some. A
    module that has all its experts in each parameter is a layer within its layer. Such nesting
    may take twice the temporaries, so the experts count towards the outer layer's size.
    """
    if module in seen:
        return
    seen.add(module)
    inner = list(_experts_in(module))
    apart = {part for experts in inner for part in experts.modules()}
    slots = _slots(each for each in module.modules() if each not in apart)
    size = sum(parameter.numel() * parameter.itemsize for parameter in module.parameters())
    is_whole = size <= most_bytes or is_experts(module) or _is_replaced(module)
    if not is_whole or any(isinstance(each, _LISTS) for each in module.modules()):
        slots, inner = _slots([module]), list(module.children())
    yield module, slots
    for part in inner:
        yield from split(part, most_bytes, seen)


def _runs(numbers: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The position and length of each stretch of consecutive numbers."""
    start = 0
    for end in range(1, len(numbers) + 1):
        if end == len(numbers) or numbers[end] != numbers[end - 1] + 1:
            yield start, end - start
            start = end


class Layer:
    """Stands in for a module's forward(). Threads take turns, as the parameters are swapped.

    Hooks would cost more, and would not release the weights after a KeyboardInterrupt.
    """

    def __init__(self, module: torch.nn.Module, slots: list[Slot], store: Store) -> None:
        self.__signature__ = inspect.signature(module.forward)
        self.__name__ = "forward"
        self._title = f"{type(module).__name__}.forward()"
        # Weak, so that dropping the model frees its device memory at once.
        self._module = weakref.ref(module)
        own = vars(module).get("forward")
        self._forward: Callable[..., Any] = (
            (lambda _, /, *args, **kwargs: own(*args, **kwargs)) if own else type(module).forward
        )
        self._store = store
        self._choice = Choice(module) if is_experts(module) else None
        # The module's own attributes have this object, which would make a cycle.
        self._slots = [
            slot._replace(attributes={}) if slot.attributes is vars(module) else slot
            for slot in slots
        ]
        self._resting: list[PagedWeight] = [table[name] for table, name, _ in slots]
        self._numbers = sorted({weight.number for weight in self._resting})
        self._addresses = (ctypes.c_uint64 * len(self._numbers))()
        self._runs = [
            (self._numbers[at], count, ctypes.addressof(self._addresses) + 8 * at)
            for at, count in _runs(self._numbers)
        ]
        self._lock = threading.RLock()
        self._running = False

        # Plain tensors, which are kept for as long as the weights come to the same addresses.
        self._made_for = b""
        self._swaps: list[_Swap] = []
        self._storages: dict[int, torch.UntypedStorage] = {}
        self._written = False

    def __reduce__(self) -> str:
        return self._store.feed.__reduce__()

    def _make_plain_tensors(self) -> None:
        address_of = dict(zip(self._numbers, self._addresses, strict=True))
        plain: dict[int, torch.Tensor] = {}
        swaps = []
        for slot, resting in zip(self._slots, self._resting, strict=True):
            if id(resting) not in plain:
                with torch.inference_mode(False):
                    tensor = resting.at(address_of[resting.number])
                    plain[id(resting)] = torch.nn.Parameter(tensor, requires_grad=False)
            swaps.append((*slot, resting, plain[id(resting)], plain[id(resting)]._version))
        self._swaps = swaps
        self._storages = {storage_id(each): DATA_WATCH.lend(each) for each in plain.values()}
        self._made_for = bytes(self._addresses)

    def _run_swapped(self, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        if self._made_for != bytes(self._addresses):
            self._make_plain_tensors()
        try:
            self._running = True
            for table, name, attributes, resting, plain, _ in self._swaps:
                if table.get(name) is resting:
                    # As an attribute it is found without Module.__getattr__(), which saves about
                    # as much time as all this takes.
                    table[name] = attributes[name] = plain
            result = without_aliases(self._forward(module, *args, **kwargs), self._storages)
        finally:
            self._running = False
            for table, name, attributes, resting, plain, version in self._swaps:
                if table.get(name) is plain:
                    table[name] = resting
                if attributes.get(name) is plain:
                    del attributes[name]
                if plain._version != version:
                    self._written = True
        # For good: the device's copy now differs from the one that would replace it.
        if self._written:
            raise read_only_error(self._title)
        return result

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        if module is None:
            raise ReferenceError(f"{self._title} was kept, but its module was not")
        with self._lock:
            # Autograd would keep the plain tensors after their memory has been reused.
            if self._running or torch.is_grad_enabled():
                return self._forward(module, *args, **kwargs)
            feed, stream = self._store.feed, pytorch.current_stream(self._store.gpu)
            if time.monotonic() > ALLOCATOR.review_at:
                ALLOCATOR.review(feed)
            acquired = 0
            try:
                for first, count, addresses in self._runs:
                    if self._choice is None:
                        feed._acquire(first, count, stream, addresses)
                    else:
                        choose = functools.partial(self._choice, args, kwargs)
                        feed._acquire_slices(first, count, stream, addresses, choose)
                    acquired += 1
                return self._run_swapped(module, args, kwargs)
            finally:
                for first, count, _ in self._runs[:acquired]:
                    feed._release(first, count, stream)
