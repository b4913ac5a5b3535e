"""Keeps the weights of some modules in managed memory, also when they are converted later."""

from __future__ import annotations

import collections
import functools
import gc
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from memx import _patches
from memx._memory import multiply, owners
from memx._native.constants import MEMX_TENSOR_ROLE_WEIGHT
from memx._patches import Patch
from memx._torch import layers, moving, tensors

# By the id of each module.
_adoptions: dict[int, Adoption] = {}


class Adoption:
    """Lives as long as any of its modules, and so do the patches that are kept for it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._recent: collections.deque[weakref.ref[nn.Module]] = collections.deque(maxlen=2)
        _CONVERSION.keep_for(self)

    @functools.cached_property
    def heap(self) -> owners.Heap:
        return owners.Heap(self._name, MEMX_TENSOR_ROLE_WEIGHT)

    def notice(self, module: nn.Module) -> None:
        """The module is being given its weights. Moves those that their maker has let go of.

        A maker that still has a weight, or a view of it, may yet write through that.
        """
        self._add([module])
        if not self._recent or self._recent[-1]() is not module:
            self._recent.append(weakref.ref(module))
        recent = [each for reference in list(self._recent) if (each := reference()) is not None]
        for sharers in moving.outside_of(recent):
            if not moving.has_other_users(sharers):
                moving.move(self.heap, sharers)

    def settle(self, modules: Collection[nn.Module], by_request: bool = False) -> None:
        """The modules have their weights. Moves them, and readies them to be multiplied.

        Only `by_request` does a weight leave memory that something else has a view of.
        """
        if left := self._move(modules, by_request):
            warnings.warn(
                f"{left / (1 << 20):.1f} MiB of weights stay outside memx's budget, since other "
                "tensors are views of them; memx.manage(model) moves them in",
                RuntimeWarning,
                stacklevel=1,
            )
        self._add(modules)
        for module in filter(_is_quantised, modules):
            if not _awaits_first_call(module):
                module.register_forward_hook(_after_first_call)
            _UNPACKING.keep_for(self)

    def _move(self, modules: Collection[nn.Module], despite_views: bool = True) -> int:
        """Returns the bytes that it has left."""
        multiplied, left = layers.multiplied_weights(modules), 0
        groups = moving.outside_of(modules)
        if not despite_views and any(map(moving.has_other_users, groups)):
            gc.collect()
        for sharers in groups:
            if not despite_views and moving.has_other_users(sharers):
                left += sharers[0].untyped_storage().nbytes()
                continue
            moving.move(self.heap, sharers)
            # At once, or a full budget would compress it in another form first.
            for tensor in sharers:
                _pack(multiplied.pop(id(tensor), None))
        for weight in multiplied.values():
            _pack(weight)
        return left

    def _add(self, modules: Collection[nn.Module]) -> None:
        for module in modules:
            if id(module) not in _adoptions:
                weakref.finalize(module, _adoptions.pop, id(module)).atexit = False
            _adoptions[id(module)] = self
        layers.adopt(modules, self)


def _pack(weight: Tensor | None) -> None:
    if weight is not None and weight.is_cpu and owners.is_allocated(weight.data_ptr()):
        multiply.pack(weight.data_ptr(), weight.nbytes)


def _is_quantised(module: nn.Module) -> bool:
    """Such weights are often unpacked, or packed anew, when they are first used."""
    return any(
        type(weight) is not nn.Parameter or not weight.is_floating_point() or weight.itemsize == 1
        for weight in module._parameters.values()
        if weight is not None and weight.is_cpu and not nn.parameter.is_lazy(weight)
    )


def _awaits_first_call(module: nn.Module) -> bool:
    return _after_first_call in module._forward_hooks.values()


def _after_first_call(module: nn.Module, *_: object) -> None:
    if torch.compiler.is_compiling():
        return
    for key, hook in list(module._forward_hooks.items()):
        if hook is _after_first_call:
            module._forward_hooks.pop(key, None)
    if (adoption := _adoptions.get(id(module))) is not None:
        adoption._move([module])
        adoption._add([module])
        # What a first call sets up for good lies between its temporaries, and pins them.
        moving.give_back_freed_memory()


def _wrap_register_parameter(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def register_parameter(self: nn.Module, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        if torch.compiler.is_compiling():
            return
        if (adoption := _adoptions.get(id(self))) is not None and _awaits_first_call(self):
            adoption.notice(self)

    return register_parameter


def _managed_names(module: nn.Module) -> Iterator[str]:
    for name, weight in (*module._parameters.items(), *module._buffers.items()):
        parts = filter(tensors.is_in_memory, moving.parts_of(weight))
        if any(owners.is_managed(part.data_ptr()) for part in parts):
            yield name


def _wrap_apply(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def _apply(self: nn.Module, *arguments: Any, **options: Any) -> Any:
        adoption = _adoptions.get(id(self))
        was_managed = adoption is not None and any(_managed_names(self))
        result = original(self, *arguments, **options)
        # .float() and its kin come here for each module in turn, so few weights are in RAM at once.
        if adoption is not None and was_managed and moving.outside_of([self]):
            adoption._move([self])
        return result

    return _apply


_CONVERSION = Patch(_patches.MODULE_APPLY, _wrap_apply)
_UNPACKING = Patch(_patches.REGISTER_PARAMETER, _wrap_register_parameter)
