"""All of a model's matrices times a vector: memx from the packed form, and ggml from plain BF16.

Both run on libgomp's threads, by turns. ggml has the matrices in huge pages, and one graph for all.
"""

import argparse
import ctypes
import mmap
import os
import sys
import time
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from tables import at_least, figure, mebibytes, say, show, speed, speedup

import memx
from memx._memory import multiply

ROUNDS = 15
TARGET = 1.2
GGML_F32, GGML_BF16 = 0, 30

Array = npt.NDArray[Any]


class InitParams(ctypes.Structure):
    _fields_ = [("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool)]


SIGNATURES: dict[str, list[Any]] = {
    "ggml_init": [InitParams],
    "ggml_new_tensor_2d": [c_void_p, c_int, c_int64, c_int64],
    "ggml_get_data": [c_void_p],
    "ggml_mul_mat": [c_void_p] * 3,
    "ggml_new_graph_custom": [c_void_p, c_size_t, c_bool],
    "ggml_build_forward_expand": [c_void_p] * 2,
    "ggml_graph_compute_with_ctx": [c_void_p, c_void_p, c_int],
}


def widen(values: Array) -> Array:
    return (values.astype(np.uint32) << 16).view(np.float32)


class Ggml:
    def __init__(self, folder: Path, matrices: list[Array], vector: Array) -> None:
        self._ggml = ggml = ctypes.CDLL(str(folder / "libggml-cpu.so"))
        for name, arguments in SIGNATURES.items():
            ggml_function = getattr(ggml, name)
            ggml_function.argtypes, ggml_function.restype = arguments, c_void_p
        size = sum(matrix.nbytes for matrix in matrices) + (256 << 20)
        self._memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        self._memory.madvise(mmap.MADV_HUGEPAGE)
        start = np.frombuffer(self._memory, np.uint8).ctypes.data
        self._context = ggml.ggml_init(InitParams(size, start, False))
        self._graph = ggml.ggml_new_graph_custom(self._context, 4 * len(matrices), False)
        self.results = []
        for matrix in matrices:
            rows, columns = matrix.shape
            weights, inputs = self._new(GGML_BF16, rows, columns), self._new(GGML_F32, 1, columns)
            multiply.copy(matrix.ctypes.data, matrix.nbytes, ggml.ggml_get_data(weights))
            self._floats_of(inputs, columns)[:] = widen(vector[:columns])
            product = ggml.ggml_mul_mat(self._context, weights, inputs)
            ggml.ggml_build_forward_expand(self._graph, product)
            self.results.append(self._floats_of(product, rows))

    def _new(self, dtype: int, rows: int, columns: int) -> Any:
        return self._ggml.ggml_new_tensor_2d(self._context, dtype, columns, rows)

    def _floats_of(self, tensor: int, count: int) -> Array:
        floats = (ctypes.c_float * count).from_address(self._ggml.ggml_get_data(tensor))
        return np.ctypeslib.as_array(floats)

    def run(self, threads: int) -> None:
        self._ggml.ggml_graph_compute_with_ctx(self._context, self._graph, threads)


class Memx:
    def __init__(self, matrices: list[Array], vector: Array) -> None:
        self.results = [np.zeros(len(matrix), np.uint16) for matrix in matrices]
        self._team = multiply.openmp_team_of("libgomp.so.1")
        pairs = multiply.ORDERS.index("pairs")
        order = pairs if multiply.is_fast(pairs) else multiply.ORDERS.index("lanes")
        self._calls: list[Any] = [
            (matrix.ctypes.data, *matrix.shape, vector.ctypes.data, 1, 0, out.ctypes.data, order)
            for matrix, out in zip(matrices, self.results, strict=True)
        ]

    def run(self, threads: int) -> None:
        for call in self._calls:
            multiply.multiply(*call, team=self._team, threads=threads)  # type: ignore[misc]


def seconds_of(contender: Ggml | Memx, threads: int) -> float:
    start = time.perf_counter()
    contender.run(threads)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ggml", type=Path, help="the folder of its libraries")
    parser.add_argument("model")
    arguments = parser.parse_args()
    tensors = memx.load_file(arguments.model, framework="numpy", writable=False).values()
    matrices = [each for each in tensors if each.ndim == 2 and each.dtype.names == ("bfloat16",)]
    size = sum(matrix.nbytes for matrix in matrices)
    noise = np.random.default_rng(0).normal(size=max(matrix.shape[1] for matrix in matrices))
    vector = (noise.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)

    ours, theirs = Memx(matrices, vector), Ggml(arguments.ggml, matrices, vector)
    say(f"{len(matrices)} matrices of {mebibytes(size)} in all, {ROUNDS} rounds.")
    rows = []
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        rounds = [(seconds_of(ours, threads), seconds_of(theirs, threads)) for _ in range(ROUNDS)]
        for own, other in zip(ours.results, theirs.results, strict=True):
            # The orders of summation differ, and only memx rounds to BF16.
            if not np.allclose(widen(own), other, rtol=2**-7, atol=1e-3):
                sys.exit("the products differ")
        times = list(zip(*rounds, strict=True))
        ratio = speedup(*times)
        at_least(f"{threads} thread(s): to ggml", ratio, TARGET)
        rows.append([str(threads), *(figure(speed(size, each)) for each in times), f"{ratio:.2f}"])
    show(["Threads", "memx, GB/s", "ggml, GB/s", "Ratio"], rows)


if __name__ == "__main__":
    main()
