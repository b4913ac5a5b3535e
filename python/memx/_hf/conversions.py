"""transformers' conversions of weights, such as fusing experts, without a copy in ordinary RAM.

A model's image has each layer's experts in the order in which transformers fuses them. The fused
tensor is then a view of the image, and splitting it to be saved gives views again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from memx import _patches
from memx._memory.owners import Heap
from memx._native.constants import MEMX_TENSOR_ROLE_WEIGHT
from memx._patches import Patch
from memx._torch import moving, tensors
from memx._torch.loading import Loading

# These only join and split, whatever the strides.
_REARRANGING = ("MergeModulelist", "Concatenate", "SplitModulelist", "Chunk")


def joined_in_place(parts: Sequence[Tensor], dim: int) -> Tensor | None:
    """What torch.cat() gives, as a view, if the parts lie that way in one model."""
    first = parts[0]
    file = tensors.file_of(first)
    if file is None or first.numel() == 0 or not -first.dim() <= dim < first.dim():
        return None
    layout = first.dtype, first.shape, first.stride()
    if any(tensors.file_of(each) is not file for each in parts):
        return None
    if any((each.dtype, each.shape, each.stride()) != layout for each in parts):
        return None
    steps = {after.data_ptr() - before.data_ptr() for before, after in itertools.pairwise(parts)}
    shape, strides = list(first.shape), list(first.stride())
    if shape[dim] == 1 and steps:
        strides[dim] = max(min(steps) // first.itemsize, 1)
    if steps - {shape[dim] * strides[dim] * first.itemsize}:
        return None
    shape[dim] *= len(parts)
    count = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    storage = tensors.storage_in(file, first.data_ptr(), count * first.itemsize)
    return tensors.over(storage, first.dtype, shape, strides)


class _Rearranging(TorchFunctionMode):
    """Joins managed tensors as views or into the heap, and leaves their parts where they are."""

    def __init__(self, heap: Heap) -> None:
        super().__init__()
        self._heap = heap

    def __torch_function__(
        self, function: Any, _types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function is Tensor.contiguous and tensors.is_managed(arguments[0]):
            return arguments[0]
        is_join = function in (torch.stack, torch.cat) and len(arguments) == 1
        if not is_join or options.keys() != {"dim"} or not arguments[0]:
            return function(*arguments, **options)
        parts, dim = arguments[0], options["dim"]
        if not all(tensors.is_managed(each) and each.dtype == parts[0].dtype for each in parts):
            return function(*arguments, **options)
        # This also raises what the real call would.
        shape = function([torch.empty(each.shape, device="meta") for each in parts], dim=dim).shape
        if function is torch.stack:
            parts = [each.unsqueeze(dim) for each in parts]
        if (view := joined_in_place(parts, dim)) is not None:
            return view
        return torch.cat(parts, dim=dim, out=tensors.zeros(self._heap, shape, parts[0].dtype))


def _in_budget(heap: Heap, tensor: Any, must_be_dense: bool) -> Any:
    if isinstance(tensor, list):
        return [_in_budget(heap, each, must_be_dense) for each in tensor]
    if not tensors.is_plain(tensor):
        return tensor
    if must_be_dense and not tensor.is_contiguous() and tensors.is_managed(tensor):
        return tensors.zeros(heap, tensor.shape, tensor.dtype).copy_(tensor)
    if moving.is_worth_moving(tensor) and not moving.has_other_users([tensor]):
        moving.move(heap, [tensor])
    return tensor


def _wrap_convert(original: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    @functools.wraps(original)
    def convert(self: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
        if (loading := Loading.current()) is not None:
            heap = loading.adoption.heap
        elif any(map(tensors.is_managed, itertools.chain(*self.collected_tensors.values()))):
            # The model is being saved, and all results are kept until it has been written.
            heap = Heap("converted weight", MEMX_TENSOR_ROLE_WEIGHT)
        else:
            return original(self, *arguments, **options)
        only_rearranges = self.quantization_operation is None and all(
            type(each).__name__ in _REARRANGING and type(each).__module__ == original.__module__
            for each in self.operations
        )
        if only_rearranges:
            with _Rearranging(heap):
                results = original(self, *arguments, **options)
        else:
            results = original(self, *arguments, **options)
        return {name: _in_budget(heap, each, only_rearranges) for name, each in results.items()}

    return convert


PATCH = Patch(_patches.WEIGHT_CONVERSION, _wrap_convert)
