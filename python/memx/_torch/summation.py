"""Finds out by experiment in which order PyTorch adds the products of a linear layer."""

import contextlib
import functools
import mmap
from collections.abc import Callable
from typing import NamedTuple

import torch

from memx._memory import multiply

# Matrix libraries treat the first and last rows apart, and split the rest among threads.
_EDGE_ROWS = 64
_INNER_ROWS = 61
# A row often agrees with a wrong order by chance, so a layer with fewer is tried again and again.
_FEWEST_ROWS = 128

# Takes what F.linear() takes.
Product = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]


class Case(NamedTuple):
    """All that PyTorch may choose its kernel by. The last two are its settings at the time."""

    product: Product
    weight_shape: tuple[int, ...]
    weight_requires_grad: bool
    input_shape: tuple[int, ...]
    input_strides: tuple[int, ...]
    has_bias: bool
    threads: int
    uses_onednn: bool


def _sampled_rows(rows: int) -> torch.Tensor:
    inner = (rows * step // _INNER_ROWS for step in range(_INNER_ROWS))
    edges = (*range(_EDGE_ROWS), *range(rows - _EDGE_ROWS, rows))
    return torch.tensor(sorted({row for row in (*inner, *edges) if 0 <= row < rows}))


def _untouched_zeros(rows: int, columns: int) -> torch.Tensor:
    """Takes memory only where it is written, so that a large layer's check fits any budget."""
    memory = mmap.mmap(-1, rows * columns * 2, flags=mmap.MAP_PRIVATE)
    # A kernel that has no huge pages refuses this.
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.bfloat16).view(rows, columns)


def _cancelling_terms(
    rows: int, columns: int, vector_count: int, random: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Weights and vectors whose products come in opposite pairs, so only roundings are left."""
    normal = functools.partial(torch.randn, generator=random, dtype=torch.bfloat16)
    scales = torch.randint(-12, 12, (rows, columns), generator=random, dtype=torch.bfloat16)
    weights, vectors = normal(rows, columns).mul_(scales.exp2_()), normal(vector_count, columns)
    shuffled = torch.randperm(columns, generator=random)
    first, second = shuffled[: columns // 2], shuffled[columns // 2 : columns // 2 * 2]
    weights[:, second], vectors[:, second] = -weights[:, first], vectors[:, first]
    if columns % 2:
        weights[:, shuffled[-1]] = normal(rows) / 4096
    return weights, vectors


def _orders_that_agree(case: Case, orders: list[int], random: torch.Generator) -> list[int]:
    rows, columns = case.weight_shape
    sampled = _sampled_rows(rows)
    inputs = torch.empty_strided(case.input_shape, case.input_strides, dtype=torch.bfloat16)
    vector_count = inputs.numel() // columns
    weights, vectors = _cancelling_terms(len(sampled), columns, vector_count, random)
    # An input whose elements share memory cannot be given those values.
    if any(size > 1 and not step for size, step in zip(inputs.shape, inputs.stride(), strict=True)):
        return []
    if not torch.equal(inputs.copy_(vectors.view(inputs.shape)), vectors.view(inputs.shape)):
        return []

    # What roundings leave has few digits. Only ordinary sums, about as large as the bias, show
    # whether they are rounded before that is added.
    ordinary = torch.rand(len(sampled), generator=random) < 0.5
    noise = torch.randn(int(ordinary.sum()), columns, generator=random, dtype=torch.bfloat16)
    weights[ordinary] = noise / (1024 * columns**0.5)
    weight = _untouched_zeros(rows, columns)
    weight[sampled] = weights
    bias = torch.randn(rows, generator=random, dtype=torch.bfloat16) / 1024
    weight.requires_grad_(case.weight_requires_grad)
    expected = case.product(inputs, weight, bias if case.has_bias else None)
    if not expected.is_contiguous():
        return []
    expected, bias = expected.view(vector_count, rows)[:, sampled], bias[sampled]

    def agrees(order: int) -> bool:
        out = torch.empty(expected.shape, dtype=torch.bfloat16)
        multiply.multiply(
            weights.data_ptr(),
            len(sampled),
            columns,
            vectors.data_ptr(),
            vector_count,
            bias.data_ptr() if case.has_bias else 0,
            out.data_ptr(),
            order,
        )
        return torch.equal(out.view(torch.int16), expected.view(torch.int16))

    return list(filter(agrees, orders))


def order_for(case: Case) -> int | None:
    """The fast order that gives PyTorch's bits, if there is one."""
    orders = [order for order in range(len(multiply.ORDERS)) if multiply.is_fast(order)]
    random = torch.Generator().manual_seed(0)
    with torch.inference_mode(False), torch.no_grad():
        for _ in range(0, _FEWEST_ROWS, case.weight_shape[0]):
            orders = orders and _orders_that_agree(case, orders, random)
    return orders[0] if orders else None
