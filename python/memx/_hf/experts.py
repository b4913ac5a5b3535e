"""transformers' mixtures of experts, of which only the chosen ones are read.

transformers' own code still sorts the tokens, applies the gate and adds up, so the bits are equal.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from memx import _patches
from memx._memory import multiply
from memx._patches import Patch
from memx._torch import products, tensors

_GroupedProduct = Callable[..., Tensor]
# The implementations that multiply by _grouped_mm() on the CPU.
_GROUPED = ("auto", "grouped_mm")
# In the order of their use.
_PROJECTIONS = ("gate_up_proj", "up_proj", "down_proj")


def _ends(count: int) -> Tensor:
    return torch.tensor([count], dtype=torch.int32, device="cpu")


class _Products:
    """Takes weights as _grouped_mm() does: [experts, columns, rows], with any of two layouts."""

    def __init__(self, original: _GroupedProduct) -> None:
        self._original = original

    def _by_one_expert(self, inputs: Tensor, matrix: Tensor, _bias: None = None) -> Tensor:
        return self._original(inputs, matrix.t()[None], offs=_ends(len(inputs)))

    def _plan(self, weight: Tensor, count: int) -> products.Plan | None:
        """None unless memx has a kernel for it."""
        _, columns, rows = weight.shape
        if weight.dtype is not torch.bfloat16 or weight.stride(1) != 1:
            return None
        facts = (rows, columns), weight.requires_grad, (count, columns), (columns, 1), False
        plan = products.plan_for(self._by_one_expert, *facts)
        return plan if plan is not None and plan.order is not None else None

    def takes(self, weight: Tensor) -> bool:
        """Whether the chosen experts are read as matrices, and not through their pointers."""
        if not products.is_bare(weight) or weight.dim() != 3 or not tensors.is_managed(weight):
            return False
        if not (weight.is_contiguous() or weight.mT.is_contiguous()) or products.is_observed():
            return False
        size = weight.stride(0) * weight.itemsize
        return self._plan(weight, 1) is not None or products.is_worth_unpacking(size)

    def __call__(self, inputs: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
        is_ours = (
            self.takes(weight)
            and products.is_bare(inputs)
            and inputs.dtype is weight.dtype
            and inputs.shape[1:] == weight.shape[1:2]
            and inputs.is_contiguous()
            and offs.shape == weight.shape[:1]
        )
        ends: list[int] = offs.tolist() if is_ours else []
        if not is_ours or ends != sorted(ends) or not 0 <= ends[0] <= ends[-1] <= len(inputs):
            return self._original(inputs, weight, offs=offs)
        out = inputs.new_empty(len(inputs), weight.shape[2])
        for expert, (begin, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if begin < end:
                self._multiply(inputs[begin:end], weight, expert, out[begin:end])
        return out

    def _multiply(self, inputs: Tensor, weight: Tensor, expert: int, out: Tensor) -> None:
        size = weight.stride(0) * weight.itemsize
        if (plan := self._plan(weight, len(inputs))) is not None:
            plan.run(weight.data_ptr() + expert * size, inputs.data_ptr(), 0, out.data_ptr())
        elif products.is_worth_unpacking(size):
            out.copy_(self._by_one_expert(inputs, products.unpacked(weight[expert].t())))
        else:
            multiply.calls["paged"] += 1
            out.copy_(self._by_one_expert(inputs, weight[expert].t()))


# One for each original, since what is known of its order of summation is kept by that.
_products_of = functools.cache(_Products)
_products: _Products | None = None


def _wrap_grouped_product(original: _GroupedProduct) -> _GroupedProduct:
    global _products
    _products = ours = _products_of(original)

    @functools.wraps(original)
    def grouped_mm(input: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return original(input, weight, offs=offs)
        return ours(input, weight, offs)

    return grouped_mm


def _ask_for(module: Any, numbers: Any, is_grouped: bool) -> None:
    """Starts the reads of all the experts that the router has chosen."""
    weights = [module._parameters.get(name) for name in _PROJECTIONS]
    weights = [each for each in weights if tensors.file_of(each) and each.is_contiguous()]
    if not weights or not tensors.is_plain(numbers) or products.is_observed():
        return
    chosen = sorted(set(numbers.flatten().tolist()))
    matrices = []
    for weight in weights:
        size = weight.stride(0) * weight.itemsize
        places = [
            (weight.data_ptr() + each * size, size) for each in chosen if 0 <= each < len(weight)
        ]
        as_multiplied = weight if module.is_transposed else weight.mT
        if is_grouped and _products is not None and _products.takes(as_multiplied):
            matrices += places
        elif (file := tensors.file_of(weight)) is not None:
            for place in places:
                file.prefetch(*place)
    multiply.expect(matrices)


def _wrap_choice(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def get_interface(
        self: Any, experts_implementation: str, *arguments: Any, **options: Any
    ) -> Any:
        name = experts_implementation
        implementation = original(self, name, *arguments, **options)
        if torch.compiler.is_compiling():
            return implementation

        def forward(module: Any, *arguments: Any, **options: Any) -> Any:
            numbers = arguments[1] if len(arguments) > 1 else options.get("top_k_index")
            is_grouped = name in _GROUPED and implementation.__module__ == original.__module__
            _ask_for(module, numbers, is_grouped)
            return implementation(module, *arguments, **options)

        return forward

    return get_interface


PATCHES = (
    Patch(_patches.GROUPED_PRODUCT, _wrap_grouped_product),
    Patch(_patches.EXPERTS_FUNCTION, _wrap_choice),
)
