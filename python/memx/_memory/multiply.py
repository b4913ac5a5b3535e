"""The library's multiply by addresses, and the count of the paths that layers have taken."""

import collections
import ctypes
import dataclasses
import errno
import itertools
import os
import struct
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

from memx._native.library import Error, checked, function

# The MEMX_ORDER_* by their numbers.
ORDERS = ("lanes", "pairs", "chain")

# memx_product_t. Packing bytes takes a fraction of the time that a ctypes.Structure does.
_PRODUCT = struct.Struct("NPNNPNPPQ")
_multiply_on_team = checked("memx_multiply_on_team", c_char_p, c_void_p, c_uint)
is_fast = function("memx_order_is_fast", c_int, c_uint64)
copy = checked("memx_copy", c_void_p, c_size_t, c_void_p)
copy_matrix = checked("memx_copy_matrix", c_void_p, c_size_t, c_void_p)
pack = checked("memx_pack", c_void_p, c_size_t)
_expect_matrices = checked("memx_expect_matrices", c_char_p, c_size_t)

calls: collections.Counter[str] = collections.Counter()


@dataclasses.dataclass(frozen=True)
class LayerCalls:
    """How many calls of linear layers, embeddings and experts took each path to their weights."""

    lanes: int = 0
    """memx multiplied, in this order of summation or one of the next two."""
    pairs: int = 0
    chain: int = 0
    unpacked: int = 0
    """No order was PyTorch's, so PyTorch multiplied by a copy in a reused buffer."""
    rows: int = 0
    """An embedding's rows were copied out."""
    paged: int = 0
    """PyTorch read the weight through its pointer."""


def layer_calls() -> LayerCalls:
    """The paths that layers have taken so far, in the whole process."""
    return LayerCalls(**calls)


def is_enabled() -> bool:
    value = os.environ.get("MEMX_MULTIPLY", "")
    if value not in ("", "auto", "on", "off"):
        raise Error(errno.EINVAL, f'MEMX_MULTIPLY: "{value}" is neither on nor off')
    return value != "off"


def openmp_team_of(library: str) -> int | None:
    """GOMP_parallel of the OpenMP runtime that a loaded library uses, if it uses one."""
    team = getattr(ctypes.CDLL(library), "GOMP_parallel", None)
    return None if team is None else ctypes.cast(team, c_void_p).value


def expect(matrices: Sequence[tuple[int, int]]) -> None:
    """Takes the address and size of each."""
    ranges = struct.pack("PN" * len(matrices), *itertools.chain.from_iterable(matrices))
    _expect_matrices(ranges, len(matrices))


def multiply(
    matrix: int,
    rows: int,
    columns: int,
    vectors: int,
    vector_count: int,
    bias: int,
    out: int,
    order: int,
    team: int | None = None,
    threads: int = 1,
) -> None:
    product = _PRODUCT.pack(
        _PRODUCT.size, matrix, rows, columns, vectors, vector_count, bias, out, order
    )
    _multiply_on_team(product, team, threads)
