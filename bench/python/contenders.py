"""The ways of running a model that the benchmark compares, each in a process of its own."""

import dataclasses
import hashlib
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from disk import bytes_read, drop_from_page_cache
from worker import Worker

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


def _decode(model: Any, setup: Setup, prompt: Any) -> Round:
    """Greedy decoding after the prompt, whose cache is left as it was."""
    cache, logits = prompt.past_key_values, prompt.logits
    digest, seconds = hashlib.sha256(), 0.0
    before, disk_before = memx.stats(), bytes_read()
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
        (bytes_read() - disk_before) / setup.tokens,
        (after.faults - before.faults) / setup.tokens,
        (after.stall_nanoseconds - before.stall_nanoseconds) / 1e9 / setup.tokens,
        after.peak_used_bytes,
        digest.hexdigest(),
    )


class _Session:
    def __init__(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        self._setup = setup
        self._model = _load(setup)
        with torch.inference_mode():
            self._prompt = self._model(torch.arange(100, 100 + PROMPT_TOKENS)[None])

    def decode(self) -> Round:
        with torch.inference_mode():
            return _decode(self._model, self._setup, self._prompt)


class Contender(Worker):
    def __init__(self, name: str, setup: Setup) -> None:
        super().__init__(name, lambda: _Session(setup))
        self.rounds: list[Round] = []

    def run(self) -> Round:
        result: Round = self.call("decode")
        return result
