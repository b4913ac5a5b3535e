"""KVCache beside transformers' DynamicCache: the memory of parked conversations, and token time."""

import argparse
import functools
import logging
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from contenders import Setup, digest_of, load
from resident import Growth
from tables import at_least, at_most, mebibytes, say, show, speedup
from tokens import find_model
from worker import Worker

import memx

MIB = 1 << 20
CONTEXT = 4000
TOKENS_IN_ROUND = 12
PARKED, PARKED_TOKENS, PARKING_BUDGET = 1000, 128, 32 * MIB


class Session:
    """The weights are in plain RAM, so the budget is the caches' alone."""

    def __init__(self, folder: Path, threads: int, is_memx: bool) -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self._model = load(Setup("ram", folder, 0, threads))
        self._kind: Any = memx.KVCache if is_memx else transformers.DynamicCache
        # A real prompt's states, which are repeated since a long prompt takes minutes here.
        prompt = self._model(torch.arange(100, 100 + PARKED_TOKENS)[None], logits_to_keep=1)
        self._states = [(layer.keys, layer.values) for layer in prompt.cache.layers]
        self._cache: Any = None

    def _conversation(self, length: int, seed: int) -> Any:
        cache = self._kind(config=self._model.config)
        # Shuffled, so that no page equals another and is stored once.
        order = torch.randint(
            PARKED_TOKENS, (length,), generator=torch.Generator().manual_seed(seed)
        )
        for number, (keys, values) in enumerate(self._states):
            cache.update(keys[..., order, :], values[..., order, :], number)
        return cache

    def decode(self) -> tuple[float, bytes]:
        self._cache = self._cache or self._conversation(CONTEXT, 0)
        digests, start = b"", time.perf_counter()
        for token in range(TOKENS_IN_ROUND):
            digests += digest_of(self._model(torch.tensor([[token]]), cache=self._cache).logits)
        return (time.perf_counter() - start) / TOKENS_IN_ROUND, digests

    def park(self, count: int) -> tuple[int, int]:
        """The peak growth, and the size of one conversation. Every tenth decodes a token too."""
        memx.set_budget(PARKING_BUDGET)
        self._model(torch.tensor([[1]]), cache=self._conversation(1, 0))
        growth, parked = Growth(), []
        for number in range(count):
            parked.append(self._conversation(PARKED_TOKENS, number))
            if number % 10 == 0:
                self._model(torch.tensor([[1]]), cache=parked[number // 2])
        return growth.peak_without_code(), sum(
            keys.nbytes + values.nbytes for keys, values in self._states
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    add("--rounds", type=int, default=7)
    add("--parked", type=int, default=PARKED)
    add("--threads", type=int, default=torch.get_num_threads(), help="PyTorch's")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.disable(logging.WARNING)
    session = functools.partial(Session, find_model(arguments.model), arguments.threads)

    workers = [Worker(f"memx={each}", functools.partial(session, each)) for each in (True, False)]
    for worker in workers:
        worker.wait_until_ready()
    rounds = [[each.call("decode") for each in workers] for _ in range(1 + arguments.rounds)][1:]
    if any(ours[1] != theirs[1] for ours, theirs in rounds):
        sys.exit("the logits differ")
    ratio = speedup([ours[0] for ours, _ in rounds], [theirs[0] for _, theirs in rounds])
    at_least("a token: to DynamicCache", ratio, 1)
    for worker in workers:
        worker.stop()

    parker = Worker("parking", functools.partial(session, True))
    peak, each = parker.call("park", arguments.parked)
    parker.stop()
    # Those of the conversation that is stored, and of the one that decodes.
    at_most("peak growth, to the budget and a working set", peak / (PARKING_BUDGET + 2 * each), 1)
    say(f"{arguments.model}, {arguments.threads} threads, {arguments.rounds} rounds.")
    parking = (
        f"Peak growth of the process with {arguments.parked} conversations of {mebibytes(each)}, "
        f"under a budget of {mebibytes(PARKING_BUDGET)}"
    )
    timing = f"The speed of a token at {CONTEXT} of context, against `DynamicCache`"
    show(["Work", "`memx.KVCache`"], [[timing, f"{ratio:.2f}"], [parking, mebibytes(peak)]])


if __name__ == "__main__":
    main()
