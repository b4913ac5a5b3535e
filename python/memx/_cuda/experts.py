"""transformers' mixtures of experts, which keep all of a layer's experts in each parameter."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from memx._native.constants import PAGE_BYTES

# What transformers' use_experts_implementation() gives a module. Such a one takes the numbers of
# the chosen experts as its second argument, and every implementation reads only those experts.
_MARKS = ("num_experts", "has_gate", "has_bias", "is_transposed")


def is_experts(module: torch.nn.Module) -> bool:
    return all(hasattr(module, mark) for mark in _MARKS)


def slice_count(module: Any, host: torch.Tensor) -> int:
    """The number of parts in which the storage of one of the module's parameters can be sent."""
    if not is_experts(module) or host.shape[0] != module.num_experts:
        return 1
    fills_storage = host.is_contiguous() and host.nbytes == host.untyped_storage().nbytes()
    return len(host) if fills_storage and host.nbytes >= len(host) * PAGE_BYTES else 1


class Choice:
    """Reads the chosen experts from the arguments of a module's forward()."""

    def __init__(self, module: Any) -> None:
        self._name = list(inspect.signature(module.forward).parameters)[1]
        self._last: int = module.num_experts - 1

    def __call__(self, args: Any, kwargs: Any) -> set[int]:
        """Waits for the device."""
        numbers = args[1] if len(args) > 1 else kwargs[self._name]
        # A number past the end stands for no expert, yet the last one may be read, to no effect.
        return {min(max(number, 0), self._last) for number in set(numbers.flatten().tolist())}
