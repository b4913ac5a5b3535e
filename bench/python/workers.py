"""What several workers on one model take together, and what sharing costs a process that is alone.

Every round has new processes, and the contenders take turns. A ratio is the median of the rounds'
ratios, and all the logits of a case must be equal.
"""

import argparse
import contextlib
import dataclasses
import gc
import logging
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from contenders import PROMPT_TOKENS, digest_of
from disk import bytes_read, drop_from_page_cache, scratch_folder
from tables import at_least, at_most, mebibytes, say, show, speedup
from tokens import SOURCES, budget_for, find_model, prepare
from worker import Worker

import memx

WORKERS = 4
STEPS = 4
MAPPED, SHARED, PRIVATE = "transformers", "memx", "memx, `MEMX_SHARE=off`"
# Memory varies less than time does.
ROUNDS = {"memory": 3, "memory-50": 3, "second": 5, "alone": 5, "alone-50": 5}


@dataclasses.dataclass(frozen=True)
class Setup:
    scratch: Path
    source: str
    budget: int | None
    threads: int


@dataclasses.dataclass(frozen=True)
class Timed:
    seconds: float
    disk_bytes: int
    logits_digest: bytes


@dataclasses.dataclass(frozen=True)
class Memory:
    """Of all the workers, in bytes."""

    growth: int
    mapped: int


class _Session:
    def __init__(self, kind: str, setup: Setup) -> None:
        os.environ["MEMX_SHARE"] = "off" if kind == PRIVATE else "on"
        torch.set_num_threads(setup.threads)
        torch.set_grad_enabled(False)
        self._kind, self._setup = kind, setup

    def run_small_model(self) -> None:
        """So that PyTorch's and transformers' code is not counted as weights. memx's own is."""
        config = transformers.AutoConfig.from_pretrained(self._setup.scratch)
        config.num_hidden_layers, config.vocab_size, config.pad_token_id = 1, 256, None
        auto: Any = transformers.AutoModelForCausalLM
        # It is kept, or the real model would be given its memory for nothing.
        self._small = auto.from_config(config)
        self._small(torch.arange(PROMPT_TOKENS)[None])

    def first_token(self) -> Timed:
        """From the call that loads."""
        setup, before, start = self._setup, bytes_read(), time.perf_counter()
        if self._kind == MAPPED:
            auto: Any = transformers.AutoModelForCausalLM
            self._model = auto.from_pretrained(setup.scratch / "peers")
        else:
            path = setup.scratch / SOURCES[setup.source]
            self._model = memx.from_pretrained(path, budget=setup.budget)
        self._prompt = self._model(torch.arange(100, 100 + PROMPT_TOKENS)[None], logits_to_keep=1)
        seconds = time.perf_counter() - start
        return Timed(seconds, bytes_read() - before, digest_of(self._prompt.logits))

    def decode(self) -> Timed:
        """Greedily after the prompt, whose cache is left as it was."""
        cache, logits = self._prompt.cache, [self._prompt.logits]
        before, start = bytes_read(), time.perf_counter()
        for _ in range(STEPS):
            logits.append(self._model(logits[-1].argmax(-1), cache=cache).logits)
        seconds = time.perf_counter() - start
        cache.crop(-STEPS)
        return Timed(seconds, bytes_read() - before, digest_of(torch.cat(logits)))

    def proportional_bytes(self) -> int:
        found = re.findall(r"^Pss: +(\d+)", Path("/proc/self/smaps_rollup").read_text(), re.M)
        return int(found[0]) * 1024

    def mapped_bytes(self) -> int:
        """The part of that which is in mappings of the model's file or of a commons."""
        total = 0
        for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text()):
            if "memx-commons" in mapping or str(self._setup.scratch) in mapping:
                total += int(re.findall(r"^Pss: +(\d+)", mapping, re.M)[0]) * 1024
        return total


@contextlib.contextmanager
def started(kind: str, setup: Setup) -> Iterator[Worker]:
    worker = Worker(kind, lambda: _Session(kind, setup))
    worker.wait_until_ready()
    yield worker
    worker.stop()


def in_turns(kinds: Sequence[str], rounds: int) -> Iterator[Sequence[str]]:
    """So that none is always the first."""
    return (kinds[::-1] if number % 2 else kinds for number in range(rounds))


def require_equal_logits(results: dict[str, list[Timed]]) -> None:
    if len({each.logits_digest for some in results.values() for each in some}) != 1:
        sys.exit(f"the logits of {', '.join(results)} are not all equal")


def measure_memory(kind: str, setup: Setup, at_once: int) -> tuple[Memory, list[Timed]]:
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(started(kind, setup)) for _ in range(WORKERS)]
        threads = stack.enter_context(ThreadPoolExecutor(at_once))

        def call_all(method: str) -> list[Any]:
            return list(threads.map(lambda worker: worker.call(method), workers))

        call_all("run_small_model")
        before = sum(call_all("proportional_bytes"))
        call_all("first_token")
        results = call_all("decode")
        growth = sum(call_all("proportional_bytes")) - before
        return Memory(growth, sum(call_all("mapped_bytes"))), results


def run_memory(setup: Setup, rounds: int, at_once: int) -> None:
    kinds = (SHARED, PRIVATE) if setup.budget else (MAPPED, SHARED, PRIVATE)
    setup = dataclasses.replace(setup, threads=max(setup.threads // at_once, 1))
    size = budget_for(1.0, setup.scratch)
    memories: dict[str, list[Memory]] = {kind: [] for kind in kinds}
    results: dict[str, list[Timed]] = {kind: [] for kind in kinds}
    for order in in_turns(kinds, rounds):
        for kind in order:
            memory, tokens = measure_memory(kind, setup, at_once)
            memories[kind].append(memory)
            results[kind] += tokens
    require_equal_logits(results)
    rows = []
    for kind, some in memories.items():
        mapped = statistics.median(each.mapped for each in some) / size
        growth = statistics.median(each.growth for each in some) / size
        # Weights that are not shared lie in no mapping that could be told from the rest.
        rows.append([kind, "" if kind == PRIVATE else f"{mapped:.2f}", f"{growth:.2f}"])
        if kind == SHARED:
            at_most("the weights, to the model's size", mapped, 0.75 if setup.budget else 0.85)
    title = f"{WORKERS} workers with {budget_of(setup)}"
    show([title, "Their weights", "Their whole growth"], rows)


def budget_of(setup: Setup) -> str:
    return f"a budget of {mebibytes(setup.budget)}" if setup.budget else "the default budget"


def report_times(title: str, results: dict[str, list[Timed]], baseline: str, target: float) -> None:
    require_equal_logits(results)
    seconds = {kind: [each.seconds for each in some] for kind, some in results.items()}
    at_least(f"{title}: to {baseline}", speedup(seconds[SHARED], seconds[baseline]), target)
    rows = (
        [
            kind,
            f"{statistics.median(seconds[kind]):.2f} s",
            f"{speedup(seconds[kind], seconds[baseline]):.2f}",
            mebibytes(statistics.median(each.disk_bytes for each in some)),
        ]
        for kind, some in results.items()
    )
    show([title, "Time", "Speed", "Read"], rows)


def run_second(setup: Setup, rounds: int) -> None:
    kinds = (MAPPED, SHARED, PRIVATE)
    results: dict[str, list[Timed]] = {kind: [] for kind in kinds}
    with contextlib.ExitStack() as stack:
        for kind in kinds:
            first = stack.enter_context(started(kind, setup))
            first.call("first_token")
            first.call("decode")
        for order in in_turns(kinds, rounds):
            for kind in order:
                with started(kind, setup) as second:
                    results[kind].append(second.call("first_token"))
    report_times("A second worker, from loading to its first token", results, MAPPED, 1)


def run_alone(setup: Setup, rounds: int) -> None:
    kinds = (SHARED, PRIVATE)
    firsts: dict[str, list[Timed]] = {kind: [] for kind in kinds}
    decodes: dict[str, list[Timed]] = {kind: [] for kind in kinds}
    for order in in_turns(kinds, rounds):
        with contextlib.ExitStack() as stack:
            workers = {}
            for kind in order:
                drop_from_page_cache(setup.scratch)
                workers[kind] = stack.enter_context(started(kind, setup))
                firsts[kind].append(workers[kind].call("first_token"))
                workers[kind].call("decode")
            for kind in (*order, *reversed(order)):
                decodes[kind].append(workers[kind].call("decode"))
    alone = f"Alone, with {budget_of(setup)}"
    report_times(f"{alone}: the first token, from the disk", firsts, PRIVATE, 0.98)
    report_times(f"{alone}: {STEPS} more tokens", decodes, PRIVATE, 0.98)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a hub name or a folder")
    add("--case", nargs="+", choices=ROUNDS, default=list(ROUNDS), help="-50: half the size each")
    add("--source", choices=SOURCES, default="safetensors", help="what memx opens")
    add("--rounds", type=int, help="by default 3 for memory, and 5 for times")
    add("--in-turn", action="store_true", help="for memory: workers run one by one, not at once")
    add("--threads", type=int, default=torch.get_num_threads(), help="PyTorch's, in all")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.disable(logging.WARNING)
    model = find_model(arguments.model)
    # Imported here once, and not again in each worker.
    getattr(transformers, transformers.AutoConfig.from_pretrained(model).architectures[0])
    # Or each worker's collector would copy the pages that it has from the fork.
    gc.freeze()
    with scratch_folder() as folder:
        scratch = Path(folder)
        prepare(model, scratch)
        say(f"{arguments.model} ({mebibytes(budget_for(1.0, scratch))}).")
        for name in arguments.case:
            budget = budget_for(0.5, scratch) if name.endswith("-50") else None
            setup = Setup(scratch, arguments.source, budget, arguments.threads)
            rounds = arguments.rounds or ROUNDS[name]
            if name.startswith("memory"):
                run_memory(setup, rounds, 1 if arguments.in_turn else WORKERS)
            elif name == "second":
                run_second(setup, rounds)
            else:
                run_alone(setup, rounds)


if __name__ == "__main__":
    main()
