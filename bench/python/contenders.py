"""The ways of running a model that the benchmark compares, each in a process of its own."""

import dataclasses
import hashlib
import importlib
import mmap
import os
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from disk import bytes_read, drop_from_mappings, drop_from_page_cache
from resident import Growth
from worker import Worker

import memx

PROMPT_TOKENS = 16
HUGE_PAGE = 2 << 20
MAPPINGS = ("best mapping", "cold mapping")


@dataclasses.dataclass(frozen=True)
class Work:
    """A round is `steps` calls of the model, each with `batch` rows of `length` tokens."""

    batch: int = 1
    length: int = 1
    steps: int = 6


@dataclasses.dataclass(frozen=True)
class Setup:
    # "ram", "mapped", "best mapping", "cold mapping", "accelerate", "memopro", "memx" or "paged"
    kind: str
    path: Path
    budget: int
    threads: int
    work: Work = Work()

    def empty_page_cache(self) -> None:
        """Of the peers that lean on it. Memory that is short keeps nothing of a cyclic scan."""
        kept = self.budget - self.budget % HUGE_PAGE if self.kind == "best mapping" else 0
        if self.kind in MAPPINGS:
            drop_from_mappings(self.path, kept)
        if self.kind in (*MAPPINGS, "accelerate", "memopro"):
            drop_from_page_cache(self.path, kept)


@dataclasses.dataclass(frozen=True)
class Round:
    """Per step, but for the digest and the peak."""

    seconds: float
    disk_bytes: float
    peak_bytes: int
    logits_digest: str


def _move_to_huge_pages(parameters: list[torch.Tensor]) -> None:
    sizes = [each.nbytes + -each.nbytes % 64 for each in parameters]
    memory = mmap.mmap(-1, sum(sizes), flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    parts = torch.frombuffer(memory, dtype=torch.uint8).split(sizes)  # type: ignore[no-untyped-call]
    for parameter, part in zip(parameters, parts, strict=True):
        place = part[: parameter.nbytes].view(parameter.dtype).view(parameter.shape)
        parameter.data = place.copy_(parameter.data)


def load(setup: Setup) -> Any:
    auto: Any = transformers.AutoModelForCausalLM
    if setup.kind in ("ram", "mapped", *MAPPINGS):
        model = auto.from_pretrained(setup.path)
        # transformers leaves the weights mapped from their file.
        if setup.kind == "ram":
            _move_to_huge_pages(list(model.parameters()))
        return model
    if setup.kind == "memopro":
        streaming = importlib.import_module("memopro.rt.torch")
        return streaming.stream_model(setup.path, budget=f"{setup.budget >> 20}MiB")
    if setup.kind == "accelerate":
        return auto.from_pretrained(
            setup.path,
            device_map="auto",
            max_memory={"cpu": setup.budget},
            offload_folder=setup.path / "offload",
        )
    os.environ["MEMX_MULTIPLY"] = "on" if setup.kind == "memx" else "off"
    return memx.from_pretrained(setup.path, budget=setup.budget)


def _tokens(batch: int, length: int) -> torch.Tensor:
    return torch.arange(100, 100 + batch * length).view(batch, length)


def digest_of(logits: torch.Tensor) -> bytes:
    return hashlib.sha256(logits.view(torch.uint8).numpy().tobytes()).digest()


class _Session:
    def __init__(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        self._setup, self._growth = setup, Growth()
        start = time.perf_counter()
        self._model = load(setup)
        prompt = _tokens(setup.work.batch, max(PROMPT_TOKENS // setup.work.batch, 1))
        with torch.inference_mode():
            self._prompt = self._model(prompt, logits_to_keep=1)
        self._first_seconds = time.perf_counter() - start

    def first_token(self) -> tuple[float, bytes]:
        """The time from the start of loading, and the logits' digest."""
        return self._first_seconds, digest_of(self._prompt.logits)

    def run(self) -> Round:
        with torch.inference_mode():
            return self._run()

    def _run(self) -> Round:
        """Greedy decoding after the prompt, whose cache is left as it was."""
        work, cache, logits = self._setup.work, self._prompt.cache, self._prompt.logits
        digests, seconds = b"", 0.0
        disk_before = bytes_read()
        for _ in range(work.steps):
            self._setup.empty_page_cache()
            tokens = logits.argmax(-1) if work.length == 1 else _tokens(work.batch, work.length)
            start = time.perf_counter()
            logits = self._model(tokens, cache=cache, logits_to_keep=1).logits
            seconds += time.perf_counter() - start
            digests += digest_of(logits)
        cache.crop(-work.steps * work.length)
        return Round(
            seconds / work.steps,
            (bytes_read() - disk_before) / work.steps,
            self._growth.peak_without_code() if memx.stats().peak_used_bytes else 0,
            digests.hex(),
        )


class Contender(Worker):
    def __init__(self, name: str, setup: Setup) -> None:
        super().__init__(name, lambda: _Session(setup))
        self.rounds: list[Round] = []

    def run(self) -> Round:
        result: Round = self.call("run")
        return result
