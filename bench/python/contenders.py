"""The ways of running a model that the benchmark compares, each in a process of its own."""

import dataclasses
import hashlib
import multiprocessing
import os
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import transformers

import memx

PROMPT_TOKENS = 16


@dataclasses.dataclass(frozen=True)
class Setup:
    kind: str  # "ram", "accelerate", "writable" or "read-only"
    path: Path
    budget: int
    threads: int
    tokens: int


@dataclasses.dataclass(frozen=True)
class Round:
    """Per token, but for the digest and the peak."""

    seconds: float
    disk_bytes: float
    faults: float
    stall_seconds: float
    peak_bytes: int
    logits_digest: str


def _load(setup: Setup) -> Any:
    auto: Any = transformers.AutoModelForCausalLM
    if setup.kind == "ram":
        model = auto.from_pretrained(setup.path)
        # transformers leaves the weights mapped from their file.
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()
        return model
    if setup.kind == "accelerate":
        return auto.from_pretrained(
            setup.path,
            device_map="auto",
            max_memory={"cpu": setup.budget},
            offload_folder=setup.path / "offload",
        )
    return memx.from_pretrained(setup.path, budget=setup.budget, writable=setup.kind == "writable")


def drop_from_page_cache(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _disk_bytes() -> int:
    fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(fields["read_bytes"])


def _decode(model: Any, setup: Setup, prompt: Any) -> Round:
    """Greedy decoding after the prompt, whose cache is left as it was."""
    cache, logits = prompt.past_key_values, prompt.logits
    digest, seconds = hashlib.sha256(), 0.0
    before, disk_before = memx.stats(), _disk_bytes()
    for _ in range(setup.tokens):
        if setup.kind == "accelerate":
            drop_from_page_cache(setup.path)
        start = time.perf_counter()
        logits = model(logits[:, -1:].argmax(-1), cache=cache).logits
        seconds += time.perf_counter() - start
        digest.update(logits.view(torch.uint8).numpy())
    after = memx.stats()
    cache.crop(-setup.tokens)
    return Round(
        seconds / setup.tokens,
        (_disk_bytes() - disk_before) / setup.tokens,
        (after.faults - before.faults) / setup.tokens,
        (after.stall_nanoseconds - before.stall_nanoseconds) / 1e9 / setup.tokens,
        after.peak_used_bytes,
        digest.hexdigest(),
    )


def _serve(setup: Setup, pipe: Connection) -> None:
    torch.set_num_threads(setup.threads)
    model = _load(setup)
    with torch.inference_mode():
        prompt = model(torch.arange(100, 100 + PROMPT_TOKENS)[None])
        while pipe.recv():
            pipe.send(_decode(model, setup, prompt))


class Contender:
    """A process, because the budget is per process. It does nothing between its rounds."""

    def __init__(self, name: str, setup: Setup) -> None:
        self.name = name
        self.rounds: list[Round] = []
        # The parent has started neither memx nor PyTorch's threads, and a fork saves the imports.
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(setup, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def run(self) -> Round:
        try:
            self._pipe.send(True)
            result: Round = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise SystemExit(f"{self.name} ended with status {self._process.exitcode}") from None
        return result

    def stop(self) -> None:
        self._pipe.send(False)
        self._process.join()
