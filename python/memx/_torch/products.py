"""Ways to multiply by a managed matrix without paging it in, with the bits that PyTorch gives."""

import functools
import math
import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from memx._memory import multiply
from memx._memory.owners import Heap
from memx._memory.process import Counters, stats
from memx._native.constants import MEMX_TENSOR_ROLE_WEIGHT
from memx._torch import summation, tensors

_TEAM = multiply.openmp_team_of(torch._C.__file__)
# A buffer that takes more of the budget would itself be paged.
_BUFFERS_IN_BUDGET = 4

_of_thread = threading.local()


def is_observed() -> bool:
    """Whether something other than autograd wants to see or change PyTorch's operations."""
    return bool(
        torch._C._is_torch_function_mode_enabled()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
        or (torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") != torch.bfloat16)
    )


def is_bare(tensor: Any) -> bool:
    """Whether it is only values in memory, and no gradient is to follow them."""
    return (
        type(tensor) in tensors.PLAIN_TYPES
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_neg())
        and not (tensor.requires_grad and torch.is_grad_enabled())
    )


def everything_fits(counters: Counters) -> bool:
    return counters.managed_bytes <= counters.budget_bytes


def is_worth_unpacking(size: int) -> bool:
    """Not if everything fits the budget, or a copy of that size does not."""
    counters = stats()
    return not everything_fits(counters) and size <= counters.budget_bytes // _BUFFERS_IN_BUDGET


def unpacked(matrix: Tensor) -> Tensor:
    """A copy in this thread's buffer. The matrix's elements are one run of bytes."""
    buffer: Tensor | None = getattr(_of_thread, "buffer", None)
    if buffer is None or len(buffer) < matrix.nbytes:
        heap = Heap("unpacked weight", MEMX_TENSOR_ROLE_WEIGHT)
        storage = tensors.new_storage(heap, matrix.nbytes, matrix.dtype)
        buffer = _of_thread.buffer = tensors.over(storage, torch.uint8, [matrix.nbytes])
    multiply.copy_matrix(matrix.data_ptr(), matrix.nbytes, buffer.data_ptr())
    multiply.calls["unpacked"] += 1
    copy = buffer[: matrix.nbytes].view(matrix.dtype).as_strided(matrix.shape, matrix.stride())
    # PyTorch chooses its kernel by this flag too.
    return copy.detach().requires_grad_(matrix.requires_grad)


class Plan(NamedTuple):
    """`order` is None if no kernel of memx gives PyTorch's bits."""

    order: int | None
    rows: int
    columns: int
    vector_count: int
    threads: int

    def run(self, matrix: int, vectors: int, bias: int, out: int) -> None:
        """Takes addresses, and 0 for no bias."""
        order, rows, columns, vector_count, threads = self
        assert order is not None
        multiply.multiply(
            matrix, rows, columns, vectors, vector_count, bias, out, order, _TEAM, threads
        )
        multiply.calls[multiply.ORDERS[order]] += 1


@functools.lru_cache(maxsize=4096)
def _plan_for(*facts: Any) -> Plan | None:
    case = summation.Case(*facts)
    rows, columns = case.weight_shape
    if case.input_shape[-1:] != (columns,) or 0 in (rows, *case.input_shape):
        return None
    order = summation.order_for(case) if case.threads == 1 or _TEAM is not None else None
    return Plan(order, rows, columns, math.prod(case.input_shape[:-1]), case.threads)


def plan_for(*facts: Any) -> Plan | None:
    """Takes the fields of a Case but for PyTorch's settings, which it reads itself.

    None if the shapes do not fit, or leave nothing to multiply.
    """
    return _plan_for(*facts, torch.get_num_threads(), torch._C._get_mkldnn_enabled())
