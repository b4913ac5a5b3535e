"""Linear and embedding layers that read their managed BF16 weights without paging them in.

The two classes' `forward` are wrapped, and no module is changed. So a layer stays exactly what it
was to whatever copies, saves, replaces or compiles it.
"""

import dataclasses
import functools
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

# By this name, since TorchScript compiles the wrapped functions with this module's names.
from torch.nn import functional as F

from memx import _memory, _multiply, _patching, _summation, _tensors
from memx._process import Counters, stats
from memx.runtime import MEMX_TENSOR_ROLE_WEIGHT
from memx.runtime._calls import PAGE_BYTES

_TEAM = _multiply.openmp_team_of(torch._C.__file__)
_ORDINARY = (Tensor, nn.Parameter)
# A buffer that takes more of the budget would itself be paged.
_BUFFERS_IN_BUDGET = 4


@dataclasses.dataclass(slots=True)
class _Weight:
    """Where a layer's weight was last seen."""

    address: int = 0
    is_managed: bool = False
    is_multiplied: bool = False


# By the id of each adopted layer.
_weights: dict[int, _Weight] = {}
_of_thread = threading.local()


def multiplied_weights(module: nn.Module) -> set[int]:
    """The ids of the weights that the module's linear layers can multiply from the packed form."""
    if not _multiply.is_enabled():
        return set()
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Linear))
    weights = (layer._parameters.get("weight") for layer in layers)
    return {id(weight) for weight in weights if _is_matrix(weight)}


def adopt(module: nn.Module) -> None:
    """From now on, the module's layers take these paths whenever their weights allow it."""
    if not _multiply.is_enabled():
        return
    multiplied = multiplied_weights(module)
    for layer in module.modules():
        if not isinstance(layer, nn.Linear | nn.Embedding):
            continue
        if id(layer) not in _weights:
            weakref.finalize(layer, _weights.pop, id(layer)).atexit = False
        _weights[id(layer)] = _Weight(
            is_multiplied=id(layer._parameters.get("weight")) in multiplied
        )
    _patching.wrap("torch.nn", "Linear.forward", _wrap_linear)
    _patching.wrap("torch.nn", "Embedding.forward", _wrap_embedding)


def _is_observed() -> bool:
    """Whether something other than autograd wants to see or change PyTorch's operations."""
    return bool(
        torch._C._is_torch_function_mode_enabled()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
        or (torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") != torch.bfloat16)
    )


def _is_bare(tensor: Any) -> bool:
    """Whether it is only values in memory, and no gradient is to follow them."""
    return (
        type(tensor) in _ORDINARY
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_neg())
        and not (tensor.requires_grad and torch.is_grad_enabled())
    )


def _is_matrix(weight: Any) -> TypeGuard[Tensor]:
    return (
        type(weight) in _ORDINARY
        and weight.dtype is torch.bfloat16
        and weight.layout is torch.strided
        and weight.dim() == 2
        and weight.is_contiguous()
    )


def _everything_fits(counters: Counters) -> bool:
    return counters.managed_bytes <= counters.budget_bytes


def _managed_weight(layer: nn.Module) -> Tensor | None:
    """Only a parameter: reading a weight that is computed, as by a parametrization, has effects."""
    seen = _weights.get(id(layer))
    if seen is None or _is_observed():
        return None
    weight = layer._parameters.get("weight")
    if not _is_matrix(weight):
        return None
    if (address := weight.data_ptr()) != seen.address:
        seen.address, seen.is_managed = address, _memory.is_managed(address)
    return weight if seen.is_managed else None


def _unpacked(weight: Tensor) -> Tensor | None:
    """A copy in this thread's buffer, unless everything fits the budget or the copy does not."""
    counters = stats()
    if _everything_fits(counters) or weight.nbytes > counters.budget_bytes // _BUFFERS_IN_BUDGET:
        return None
    count = weight.numel()
    buffer: Tensor | None = getattr(_of_thread, "buffer", None)
    if buffer is None or len(buffer) < count:
        heap = _memory.Heap("unpacked weight", MEMX_TENSOR_ROLE_WEIGHT)
        buffer = _of_thread.buffer = _tensors.zeros(heap, (count,), torch.bfloat16)
    _multiply.copy_matrix(weight.data_ptr(), weight.nbytes, buffer.data_ptr())
    # PyTorch chooses its kernel by this flag too.
    return buffer[:count].view(weight.shape).detach().requires_grad_(weight.requires_grad)


class _Plan(NamedTuple):
    order: int | None
    vector_count: int
    out_shape: tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def _plan_for(*facts: Any) -> _Plan | None:
    """Takes the fields of a Case. None if the shapes do not fit, or leave nothing to multiply."""
    case = _summation.Case(*facts)
    rows, columns = case.weight_shape
    if case.input_shape[-1:] != (columns,) or 0 in (rows, *case.input_shape):
        return None
    order = _summation.order_for(case) if case.threads == 1 or _TEAM is not None else None
    return _Plan(order, math.prod(case.input_shape[:-1]), (*case.input_shape[:-1], rows))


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
        _is_bare(bias)
        and bias.dtype is torch.bfloat16
        and bias.shape == weight.shape[:1]
        and bias.is_contiguous()
    )


def _linear(layer: nn.Module, weight: Tensor, inputs: Tensor) -> Tensor | None:
    # False for a bias that is computed, which does not fit.
    bias: Any = layer._parameters.get("bias", False)
    if not (_is_bare(inputs) and inputs.dtype is torch.bfloat16):
        return None
    if bias is not None and not _fits_as_bias(bias, weight):
        return None
    threads, weight_shape = torch.get_num_threads(), weight.shape
    plan = _plan_for(
        weight_shape,
        weight.requires_grad,
        inputs.shape,
        _strides_of(inputs),
        bias is not None,
        threads,
        torch._C._get_mkldnn_enabled(),
    )
    if plan is None:
        return None
    order, vector_count, out_shape = plan
    if order is None:
        if (copy := _unpacked(weight)) is None:
            return None
        _multiply.calls["unpacked"] += 1
        return F.linear(inputs, copy, bias)

    inputs = inputs.contiguous()
    out = torch.empty(*out_shape, dtype=torch.bfloat16)
    _multiply.multiply(
        weight.data_ptr(),
        weight_shape[0],
        weight_shape[1],
        inputs.data_ptr(),
        vector_count,
        0 if bias is None else bias.data_ptr(),
        out.data_ptr(),
        order,
        _TEAM,
        threads,
    )
    _multiply.calls[_multiply.ORDERS[order]] += 1
    return out


def _embedding(layer: nn.Module, weight: Tensor, indices: Tensor) -> Tensor | None:
    if not (_is_bare(indices) and indices.dtype in (torch.int64, torch.int32)):
        return None
    rows, columns = weight.shape
    if layer.max_norm is not None or not indices.numel():
        return None
    # A table that is not also the head would otherwise be read from the disk for every token.
    if not _weights[id(layer)].is_multiplied and _everything_fits(stats()):
        return None
    wanted, places = torch.unique(indices, return_inverse=True)
    # Each row costs a page. PyTorch reports an index that is out of range.
    if len(wanted) * PAGE_BYTES > weight.nbytes or wanted[0] < 0 or wanted[-1] >= rows:
        return None
    found = weight.new_empty((len(wanted), columns))
    source, target, size = weight.data_ptr(), found.data_ptr(), columns * weight.itemsize
    for place, row in enumerate(wanted.tolist()):
        _multiply.copy(source + row * size, size, target + place * size)
    _multiply.calls["rows"] += 1
    return torch.embedding(found, places.contiguous())


def _wrap(
    shortcut: Callable[[nn.Module, Tensor, Tensor], Tensor | None],
    original: Callable[[nn.Module, Tensor], Tensor],
) -> Callable[[nn.Module, Tensor], Tensor]:
    @functools.wraps(original)
    def forward(self: nn.Module, input: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and (weight := _managed_weight(self)) is not None:
            if _is_bare(weight) and (result := shortcut(self, weight, input)) is not None:
                return result
            _multiply.calls["paged"] += 1
        return original(self, input)

    return forward


_wrap_linear = functools.partial(_wrap, _linear)
_wrap_embedding = functools.partial(_wrap, _embedding)
