"""The ways of reading a model inside a budget. Each runs in a Worker."""

import abc
import hashlib
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from accelerate.utils import OffloadedWeightsLoader  # type: ignore[import-untyped]
from disk import bytes_read, drop_from_page_cache

import memx
from side_by_side import native
from side_by_side.native import Range
from side_by_side.weights import Weights, data_offset

WORD = 1 << 64


class Reading(NamedTuple):
    seconds: float
    disk_bytes: int
    # Of the 64-bit words; None if they were not looked at.
    total: int | None


def _range_of(tensor: torch.Tensor) -> Range:
    return Range(tensor.data_ptr(), tensor.nbytes)


def _by_address(tensors: dict[str, torch.Tensor]) -> dict[str, Range]:
    ranges = {name: _range_of(tensor) for name, tensor in tensors.items()}
    return dict(sorted(ranges.items(), key=lambda item: item[1]))


def _digest(tensors: Iterable[tuple[str, Range]]) -> dict[str, bytes]:
    return {name: hashlib.sha256(memory.view()).digest() for name, memory in tensors}


def _own_copy(weights: Weights) -> Path:
    """Since the page cache of a file is shared."""
    path = Path(shutil.copy(weights.source, tempfile.mkdtemp(dir=weights.source.parent)))
    drop_from_page_cache(path)
    return path


def _anonymous_bytes() -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) * 1024


class Reader(abc.ABC):
    def set_budget(self, budget: int) -> None:
        self.budget = budget

    def read(self) -> Reading:
        """One pass over every tensor."""
        self._prepare()
        before = bytes_read()
        seconds, total = self._pass()
        return Reading(seconds, bytes_read() - before, total)

    def _prepare(self) -> None:  # noqa: B027 - most have nothing to do
        """Not timed."""

    @abc.abstractmethod
    def _pass(self) -> tuple[float, int | None]: ...

    @abc.abstractmethod
    def digests(self) -> dict[str, bytes] | None: ...


class Pointers(Reader):
    """Tensors that keep their addresses, read in the order of those."""

    ranges: dict[str, Range]

    def _pass(self) -> tuple[float, int]:
        return native.scan(list(self.ranges.values()))

    def digests(self) -> dict[str, bytes]:
        return _digest(self.ranges.items())

    def read_some(self, names: list[str]) -> Reading:
        self._prepare()
        before, seconds, total = bytes_read(), 0.0, 0
        for name in names:
            self._before_tensor(name)
            took, words = native.scan([self.ranges[name]])
            seconds, total = seconds + took, (total + words) % WORD
        return Reading(seconds, bytes_read() - before, total)

    def _before_tensor(self, name: str) -> None:
        """Not timed."""


class PlainMemory(Pointers):
    def __init__(self, weights: Weights) -> None:
        tensors = safetensors.torch.load_file(weights.source)
        self._memory = native.HugePages(weights.size + 64 * len(tensors))
        self.ranges, address = {}, self._memory.address
        for name, source in _by_address(tensors).items():
            self.ranges[name] = Range(address, source.size)
            self.ranges[name].view()[:] = source.view()
            address += source.size + -source.size % 64
        del tensors
        drop_from_page_cache(weights.source)


class Memx(Pointers):
    def __init__(self, *paths: Path) -> None:
        self._paths = paths
        self._memory_before = _anonymous_bytes()
        self._models = [memx.load_file(path, writable=False) for path in paths]
        self.switch_to_next()

    def switch_to_next(self) -> None:
        self._models.append(self._models.pop(0))
        self.ranges = _by_address(self._models[-1])

    def set_budget(self, budget: int) -> None:
        self.budget = budget
        memx.set_budget(budget)

    def read(self) -> Reading:
        """The second of two passes. What it reads ahead for the next, it got from the first."""
        self.read_once()
        return self.read_once()

    def read_once(self) -> Reading:
        return super().read()

    def stats(self) -> memx.Counters:
        return memx.stats()

    def check_memory(self) -> None:
        """By the kernel's count, with what the page cache has of its files."""
        files = (
            torch.from_file(str(p), size=p.stat().st_size, dtype=torch.uint8) for p in self._paths
        )
        cached = sum(native.resident_bytes(_range_of(file)) for file in files)
        used = _anonymous_bytes() - self._memory_before + cached
        if used > self.budget * 1.02 + 8 * native.MIB:
            raise SystemExit(f"memx uses {used} bytes, with a budget of {self.budget}")


class Mapped(Pointers):
    """safetensors' own mapping of a file."""

    def __init__(self, path: Path) -> None:
        self._tensors = safetensors.torch.load_file(path)
        self.ranges = _by_address(self._tensors)


class Mmap(Mapped):
    """What the budget has no room for is dropped before it is read.

    The drop is not timed, and the page cache may grow freely during a read, so mmap never pays
    for reclaiming memory.
    """

    def __init__(self, weights: Weights, best_case: bool, favourites: Iterable[str] = ()) -> None:
        path = _own_copy(weights)
        super().__init__(path)
        self._file = path.open("rb")
        self._start = min(self.ranges.values()).address - data_offset(path)
        self._whole = Range(self._start, path.stat().st_size)
        self._size, self._best_case = weights.size, best_case
        self._favourites = list(favourites) or list(self.ranges)
        self._dropped: dict[str, Range] = {}

    def set_budget(self, budget: int) -> None:
        room = self.budget = budget if self._best_case or budget >= self._size else 0
        self._dropped = {}
        for name in self._favourites:
            address, size = self.ranges[name]
            kept = min(room, size)
            native.scan([Range(address, kept)])
            room -= kept
            if kept < size:
                self._dropped[name] = Range(address + kept, size - kept)

    def _drop(self, memory: Range) -> None:
        native.unmap_pages(memory)
        address, size = memory.pages()
        size += -size % mmap.PAGESIZE
        os.posix_fadvise(self._file.fileno(), address - self._start, size, os.POSIX_FADV_DONTNEED)

    def _dropped_runs(self) -> Iterator[Range]:
        """Joined, because the kernel keeps a large folio that a drop covers only in part."""
        run = Range(0, 0)
        for address, size in [*sorted(self._dropped.values()), Range(-1, 0)]:
            if address != run.address + run.size:
                if run.size:
                    yield run
                run = Range(address, 0)
            run = Range(run.address, run.size + size)

    def _prepare(self) -> None:
        for run in self._dropped_runs():
            self._drop(run)
        if native.resident_bytes(self._whole) > self.budget + self._size // 20:
            raise SystemExit("the page cache keeps what mmap should have lost: is /var/tmp a disk?")

    def _before_tensor(self, name: str) -> None:
        if name in self._dropped:
            self._drop(self._dropped[name])


class Accelerate(Reader):
    """Its disk offload: the tensors that fit stay in memory, and the others are loaded by turns."""

    def __init__(self, weights: Weights) -> None:
        self._file = _own_copy(weights)
        ranges = Mapped(self._file).ranges
        self._sizes = {name: memory.size for name, memory in ranges.items()}
        index = {name: {"safetensors_file": str(self._file)} for name in ranges}
        self._loader = OffloadedWeightsLoader(index=index)
        self._kept: dict[str, torch.Tensor] = {}

    def set_budget(self, budget: int) -> None:
        self._kept = {}
        for name, size in self._sizes.items():
            if size <= budget:
                self._kept[name] = self._loader[name].clone()
                budget -= size

    def _tensors(self) -> Iterator[tuple[str, Range]]:
        for name in self._sizes:
            tensor = self._kept[name] if name in self._kept else self._loader[name]
            yield name, _range_of(tensor)

    def _prepare(self) -> None:
        drop_from_page_cache(self._file)

    def _pass(self) -> tuple[float, int]:
        start = time.perf_counter()
        total = sum(native.scan([memory])[1] for _, memory in self._tensors())
        return time.perf_counter() - start, total % WORD

    def digests(self) -> dict[str, bytes]:
        return _digest(self._tensors())


class DirectReads(Reader):
    """The whole raw file with O_DIRECT, never looking at the bytes."""

    def __init__(self, weights: Weights) -> None:
        self._reader = native.direct_open(os.fsencode(weights.source))
        if not self._reader:
            raise SystemExit(1)

    def _pass(self) -> tuple[float, None]:
        start = time.perf_counter()
        if not native.direct_pass(self._reader):
            raise SystemExit(1)
        return time.perf_counter() - start, None

    def digests(self) -> None:
        return None
