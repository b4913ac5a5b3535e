"""Linear and embedding layers that read their managed BF16 weights without paging them in.

The two classes' `forward` are wrapped, and no module is changed. So a layer stays exactly what it
was to whatever copies, saves, replaces or compiles it.
"""

import dataclasses
import functools
import warnings
import weakref
from collections.abc import Callable, Collection
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

# By this name, since TorchScript compiles the wrapped functions with this module's names.
from torch.nn import functional as F

from memx import _patches
from memx._memory import multiply, owners
from memx._memory.process import stats
from memx._native.constants import PAGE_BYTES
from memx._patches import Patch
from memx._torch import moving, products, tensors
from memx._torch.products import is_bare


@dataclasses.dataclass(slots=True)
class _Weight:
    """Where a layer's weight was last seen."""

    address: int = 0
    is_managed: bool = False
    is_multiplied: bool = False

    def follow(self, weight: Any) -> bool:
        """Returns whether it has just left managed memory."""
        is_plain = type(weight) in tensors.PLAIN_TYPES and weight.layout is torch.strided
        if (address := weight.data_ptr() if is_plain else 0) == self.address:
            return False
        was_managed = self.is_managed
        self.address, self.is_managed = address, owners.is_managed(address)
        return was_managed and not self.is_managed


# By the id of each adopted layer.
_weights: dict[int, _Weight] = {}


def multiplied_weights(modules: Collection[nn.Module]) -> dict[int, Tensor]:
    """By their ids, the weights that these layers can multiply from the packed form."""
    if not multiply.is_enabled():
        return {}
    weights = (each._parameters.get("weight") for each in modules if isinstance(each, nn.Linear))
    return {id(weight): weight for weight in weights if _is_matrix(weight)}


def adopt(modules: Collection[nn.Module], owner: object) -> None:
    """While the owner lives, these layers take the paths here whenever their weights allow it."""
    if not multiply.is_enabled():
        return
    multiplied = multiplied_weights(modules)
    for layer in modules:
        if not isinstance(layer, nn.Linear | nn.Embedding):
            continue
        if id(layer) not in _weights:
            weakref.finalize(layer, _weights.pop, id(layer)).atexit = False
        weight = layer._parameters.get("weight")
        _weights[id(layer)] = _Weight(is_multiplied=id(weight) in multiplied)
        _weights[id(layer)].follow(weight)
        (_LINEAR if isinstance(layer, nn.Linear) else _EMBEDDING).keep_for(owner)


def _is_matrix(weight: Any) -> TypeGuard[Tensor]:
    return (
        type(weight) in tensors.PLAIN_TYPES
        and weight.dtype is torch.bfloat16
        and weight.layout is torch.strided
        and weight.dim() == 2
        and weight.is_contiguous()
    )


def _warn_if_outside(layer: nn.Module, weight: Any) -> None:
    # torch.func.functional_call() lends a layer tensors that are no parameters.
    if isinstance(weight, nn.Parameter) and any(
        map(moving.is_worth_moving, moving.parts_of(weight))
    ):
        warnings.warn(
            f"the weight of a {type(layer).__name__} has been replaced by one outside memx's "
            "budget; memx.manage(model) moves it in",
            RuntimeWarning,
            stacklevel=1,
        )


def _managed_weight(layer: nn.Module) -> Tensor | None:
    """Only a parameter: reading a weight that is computed, as by a parametrization, has effects."""
    seen = _weights.get(id(layer))
    if seen is None or products.is_observed():
        return None
    weight = layer._parameters.get("weight")
    if seen.follow(weight):
        _warn_if_outside(layer, weight)
    return weight if seen.is_managed and _is_matrix(weight) else None


def _strides_of(inputs: Tensor) -> tuple[int, ...]:
    """The last position of a prompt is one case, whatever the prompt's length.

    Of the stride of a batch of one, PyTorch asks only whether it continues the other dimensions.
    """
    strides = inputs.stride()
    if (
        len(strides) == 3
        and len(inputs) == 1
        and strides[0] > (whole := strides[1] * inputs.shape[1])
    ):
        return (2 * whole, *strides[1:])
    return strides


def _fits_as_bias(bias: Any, weight: Tensor) -> bool:
    return (
        is_bare(bias)
        and bias.dtype is torch.bfloat16
        and bias.shape == weight.shape[:1]
        and bias.is_contiguous()
    )


def _linear(layer: nn.Module, weight: Tensor, inputs: Tensor) -> Tensor | None:
    # False for a bias that is computed, which does not fit.
    bias: Any = layer._parameters.get("bias", False)
    if not (is_bare(inputs) and inputs.dtype is torch.bfloat16):
        return None
    if bias is not None and not _fits_as_bias(bias, weight):
        return None
    facts = weight.shape, weight.requires_grad, inputs.shape, _strides_of(inputs), bias is not None
    plan = products.plan_for(F.linear, *facts)
    if plan is None:
        return None
    if plan.order is None:
        is_worth_it = products.is_worth_unpacking(weight.nbytes)
        return F.linear(inputs, products.unpacked(weight), bias) if is_worth_it else None

    inputs = inputs.contiguous()
    out = torch.empty(*inputs.shape[:-1], plan.rows, dtype=torch.bfloat16)
    bias_address = 0 if bias is None else bias.data_ptr()
    plan.run(weight.data_ptr(), inputs.data_ptr(), bias_address, out.data_ptr())
    return out


def _embedding(layer: nn.Module, weight: Tensor, indices: Tensor) -> Tensor | None:
    if not (is_bare(indices) and indices.dtype in (torch.int64, torch.int32)):
        return None
    rows, columns = weight.shape
    if layer.max_norm is not None or not indices.numel():
        return None
    # A table that is not also the head would otherwise be read from the disk for every token.
    if not _weights[id(layer)].is_multiplied and products.everything_fits(stats()):
        return None
    wanted, places = torch.unique(indices, return_inverse=True)
    # Each row costs a page. PyTorch reports an index that is out of range.
    if len(wanted) * PAGE_BYTES > weight.nbytes or wanted[0] < 0 or wanted[-1] >= rows:
        return None
    found = weight.new_empty((len(wanted), columns))
    source, target, size = weight.data_ptr(), found.data_ptr(), columns * weight.itemsize
    for place, row in enumerate(wanted.tolist()):
        multiply.copy(source + row * size, size, target + place * size)
    multiply.calls["rows"] += 1
    return torch.embedding(found, places.contiguous())


def _wrap(
    shortcut: Callable[[nn.Module, Tensor, Tensor], Tensor | None],
    original: Callable[[nn.Module, Tensor], Tensor],
) -> Callable[[nn.Module, Tensor], Tensor]:
    @functools.wraps(original)
    def forward(self: nn.Module, input: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and (weight := _managed_weight(self)) is not None:
            if is_bare(weight) and (result := shortcut(self, weight, input)) is not None:
                return result
            multiply.calls["paged"] += 1
        return original(self, input)

    return forward


_LINEAR = Patch(_patches.LINEAR_FORWARD, functools.partial(_wrap, _linear))
_EMBEDDING = Patch(_patches.EMBEDDING_FORWARD, functools.partial(_wrap, _embedding))
