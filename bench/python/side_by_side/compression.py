"""Ratio, and the speed of encoding and decoding on one core, from DRAM into DRAM."""

import ctypes
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, Protocol

import blosc2
import lz4.block
import torch
import zstandard
from disk import build_capsule
from tables import at_least, figure, show, speed, speedup
from worker import Worker

from side_by_side import native
from side_by_side.weights import Weights, tensor_bytes


class Codec(Protocol):
    def encode(self, plain: native.HugePages) -> Any: ...
    def decode(self, encoded: Any, out: native.HugePages) -> Any:
        """Gives the bytes: `out.view`, unless the package insists on allocating."""


class Copy:
    def __init__(self, weights: Weights) -> None:
        self._store = native.HugePages(weights.size)

    def encode(self, plain: native.HugePages) -> Any:
        ctypes.memmove(self._store.address, plain.address, len(plain.view))
        return self._store.view

    def decode(self, encoded: Any, out: native.HugePages) -> Any:
        ctypes.memmove(out.address, self._store.address, len(encoded))
        return out.view


class Memx:
    def __init__(self, weights: Weights) -> None:
        self._dtype = weights.dtype.encode()
        self._store = native.HugePages(weights.size)

    def encode(self, plain: native.HugePages) -> Any:
        return native.encode(plain.address, len(plain.view), self._dtype, self._store.address)

    def decode(self, encoded: Any, out: native.HugePages) -> Any:
        decoded = native.decode(encoded, out.address)
        native.free_pages(encoded)
        return out.view if decoded else b""


class ZipNN:
    def __init__(self, weights: Weights) -> None:
        # It decorates its lossy helpers, which are not used here, with what PyTorch has removed.
        vars(torch.jit).setdefault("script", lambda function: function)
        import zipnn

        dtype = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}[weights.dtype]
        self._codec = zipnn.ZipNN(bytearray_dtype=dtype, threads=1)

    def encode(self, plain: native.HugePages) -> Any:
        return self._codec.compress(plain.view)

    def decode(self, encoded: Any, out: native.HugePages) -> Any:
        return self._codec.decompress(encoded)


class Blosc2:
    def __init__(self, codec: Any, weights: Weights) -> None:
        width = 4 if weights.dtype == "F32" else 2
        self._options = {"codec": codec, "clevel": 1, "typesize": width, "nthreads": 1}

    def encode(self, plain: native.HugePages) -> Any:
        return blosc2.compress2(plain.view, filters=[blosc2.Filter.SHUFFLE], **self._options)

    def decode(self, encoded: Any, out: native.HugePages) -> Any:
        blosc2.decompress2(encoded, dst=out.view, nthreads=1)
        return out.view


@dataclasses.dataclass
class General:
    compress: Callable[[Any], Any]
    decompress: Callable[[Any], Any]

    def encode(self, plain: native.HugePages) -> Any:
        return self.compress(plain.view)

    def decode(self, encoded: Any, out: native.HugePages) -> Any:
        return self.decompress(encoded)


CODECS: dict[str, Callable[[Weights], Codec]] = {
    "memx": Memx,
    "ZipNN": ZipNN,
    "blosc2, zstd 1": functools.partial(Blosc2, blosc2.Codec.ZSTD),
    "blosc2, lz4": functools.partial(Blosc2, blosc2.Codec.LZ4),
    "zstd 1": lambda _: General(zstandard.ZstdCompressor(1).compress, zstandard.decompress),
    "lz4": lambda _: General(lz4.block.compress, lz4.block.decompress),
    "memcpy": Copy,
}


@dataclasses.dataclass
class Result:
    stored: int = 0
    encoding: list[float] = dataclasses.field(default_factory=list)
    decoding: list[float] = dataclasses.field(default_factory=list)


class _Contest:
    def run(self, weights: Weights, rounds: int) -> dict[str, Result]:
        native.reuse_freed_memory()
        original = tensor_bytes(weights.source)
        plain, out = native.HugePages(len(original)), native.HugePages(len(original))
        codecs = {name: make(weights) for name, make in CODECS.items()}
        results = {name: Result() for name in codecs}
        for timed in [False] + [True] * rounds:
            for name, codec in codecs.items():
                # ZipNN reorders the bits of its input in place.
                plain.view[:] = original
                ctypes.memset(out.address, 0, len(original))
                start = time.perf_counter()
                encoded = codec.encode(plain)
                middle = time.perf_counter()
                decoded = codec.decode(encoded, out)
                end = time.perf_counter()
                if bytes(decoded) != original:
                    raise SystemExit(f"{name} changed the bytes of {weights.name}")
                result = results[name]
                # memx is charged for its whole file: index, checksums and padding too.
                result.stored = weights.capsule.stat().st_size if name == "memx" else len(encoded)
                if timed:
                    result.encoding.append(middle - start)
                    result.decoding.append(end - middle)
                del encoded, decoded
        return results


def _smallest_capsule(weights: Weights) -> int:
    capsule = build_capsule(weights.source, weights.capsule.with_suffix(".max"), "--effort", "max")
    size = capsule.stat().st_size
    capsule.unlink()
    return size


def _check_speeds(name: str, results: dict[str, Result]) -> None:
    ours, theirs, copy = results["memx"], results["ZipNN"], results["memcpy"]
    at_least(f"{name}: decode, to ZipNN", speedup(ours.decoding, theirs.decoding), 3)
    at_least(f"{name}: decode, to memcpy", speedup(ours.decoding, copy.decoding), 0.9)
    at_least(f"{name}: encode, to ZipNN", speedup(ours.encoding, theirs.encoding), 2)


def run(all_weights: list[Weights], rounds: int) -> None:
    cells: dict[str, list[str]] = {name: [] for name in ["memx, `--effort max`", *CODECS]}
    for weights in all_weights:
        contest = Worker(weights.name, _Contest)
        results: dict[str, Result] = contest.call("run", weights, rounds)
        contest.stop()
        smallest = _smallest_capsule(weights)
        cells["memx, `--effort max`"].append(f"{weights.size / smallest:.3f}")
        for name, result in results.items():
            speeds = (figure(speed(weights.size, s)) for s in (result.decoding, result.encoding))
            cells[name].append(" / ".join([f"{weights.size / result.stored:.3f}", *speeds]))
        if weights.is_kv_cache:
            continue
        theirs, what = results["ZipNN"].stored, f"{weights.name}: ratio, to ZipNN's"
        at_least(what, theirs / results["memx"].stored, 0.97)
        at_least(f"{what}, at `--effort max`", theirs / smallest, 0.995)
        if weights.dtype == "BF16":
            _check_speeds(weights.name, results)
    header = ["Ratio / decode GB/s / encode GB/s", *(weights.name for weights in all_weights)]
    show(header, ([name, *row] for name, row in cells.items()))
