"""A generated mixture of experts under a budget, against a cold mapping and accelerate's offload.

Contenders take turns, round by round, and every round's logits must equal those from plain RAM.
"""

import argparse
import dataclasses
import functools
import gc
import logging
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from contenders import Setup, digest_of, load
from disk import (
    build_capsule,
    bytes_read,
    bytes_written,
    drop_from_page_cache,
    scratch_folder,
)
from resident import Growth
from tables import at_least, figure, mebibytes, say, show, speedup
from worker import Worker

LAYERS, EXPERTS, CHOSEN, HIDDEN, INNER, VOCABULARY = 8, 64, 2, 512, 256, 2048
EXPERT_BYTES = 3 * HIDDEN * INNER * 2
TOKENS_IN_ROUND = 40
WARMING_ROUNDS = 2


def generate(layers: int, experts: int) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        "qwen3_moe",
        vocab_size=VOCABULARY,
        hidden_size=HIDDEN,
        moe_intermediate_size=INNER,
        num_hidden_layers=layers,
        num_attention_heads=8,
        num_key_value_heads=2,
        num_experts=experts,
        num_experts_per_tok=CHOSEN,
    )
    auto: Any = transformers.AutoModelForCausalLM
    return auto.from_config(config, dtype=torch.bfloat16)


def save_models(scratch: Path) -> None:
    model = generate(LAYERS, EXPERTS)
    model.save_pretrained(scratch / "model")
    build_capsule(scratch / "model", scratch / "model.memx")
    # transformers copies experts that it has to fuse into RAM. Those stored fused stay mapped.
    for peer in ("mapped", "accelerate"):
        model.save_pretrained(scratch / peer, save_original_format=False)
    generate(1, CHOSEN).save_pretrained(scratch / "tiny")
    drop_from_page_cache(scratch)


@dataclasses.dataclass(frozen=True)
class Round:
    seconds: float
    disk_bytes: int
    digest: bytes
    peak_bytes: int


class Session:
    def __init__(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        torch.set_grad_enabled(False)
        self._setup = setup
        load(dataclasses.replace(setup, path=setup.path.parent / "tiny"))(torch.tensor([[1]]))
        gc.collect()
        self._growth, before = Growth(), (bytes_read(), bytes_written())
        self._model = load(setup)
        self._loading = bytes_read() - before[0], bytes_written() - before[1]

    def loading(self) -> tuple[int, int]:
        """The bytes that it read and wrote."""
        return self._loading

    def run(self, seed: int) -> Round:
        """One conversation of random tokens, since a model of random weights repeats itself."""
        random = torch.Generator().manual_seed(seed)
        cache = transformers.DynamicCache(config=self._model.config)
        seconds, digests, before = 0.0, b"", bytes_read()
        for token in torch.randint(VOCABULARY, (TOKENS_IN_ROUND, 1, 1), generator=random):
            self._setup.empty_page_cache()
            start = time.perf_counter()
            logits = self._model(token, cache=cache).logits
            seconds += time.perf_counter() - start
            digests += digest_of(logits)
        return Round(seconds, bytes_read() - before, digests, self._growth.peak())


def run_case(budget: int, scratch: Path, arguments: argparse.Namespace) -> None:
    def setup(kind: str, name: str) -> Setup:
        return Setup(kind, scratch / name, budget, arguments.threads)

    setups = {
        "plain RAM": setup("ram", "model"),
        "memx, safetensors": setup("memx", "model"),
        "memx, capsule": setup("memx", "model.memx"),
    }
    if not arguments.no_peers:
        setups["mmap, cold"] = setup("cold mapping", "mapped")
        setups["accelerate"] = setup("accelerate", "accelerate")
    workers = {}
    for name, each in setups.items():
        workers[name] = Worker(name, functools.partial(Session, each))
        workers[name].wait_until_ready()
    rounds: dict[str, list[Round]] = {name: [] for name in workers}
    for seed in range(WARMING_ROUNDS + arguments.rounds):
        for name, worker in workers.items():
            rounds[name].append(worker.call("run", seed))
            if rounds[name][-1].digest != rounds["plain RAM"][-1].digest:
                sys.exit(f"the logits of {name} differ from those in plain RAM")
    timed = {name: each[WARMING_ROUNDS:] for name, each in rounds.items()}
    loading = {name: worker.call("loading") for name, worker in workers.items()}
    for worker in workers.values():
        worker.stop()
    report(budget, timed, loading)


def report(budget: int, rounds: dict[str, list[Round]], loading: dict[str, Any]) -> None:
    seconds = {name: [each.seconds for each in some] for name, some in rounds.items()}
    rows = []
    for name, ours in rounds.items():
        read = sum(each.disk_bytes for each in ours) / (TOKENS_IN_ROUND * len(ours))
        rows.append(
            [
                name,
                figure(TOKENS_IN_ROUND / statistics.median(seconds[name])),
                f"{speedup(seconds[name], seconds['plain RAM']):.2f}",
                *map(mebibytes, (read, ours[-1].peak_bytes, *loading[name])),
            ]
        )
        for peer, target in (("mmap, cold", 1.5), ("accelerate", 3)):
            if name.startswith("memx") and peer in rounds:
                at_least(f"{name}: to {peer}", speedup(seconds[name], seconds[peer]), target)
    sizes = ("Read for a token", "Peak growth", "Read to load", "Written to load")
    show([f"A budget of {mebibytes(budget)}", "Tokens/s", "Of plain RAM", *sizes], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--share", type=float, nargs="+", default=[1 / 3], help="budgets, of the size")
    add("--no-peers", action="store_true")
    add("--rounds", type=int, default=5)
    add("--threads", type=int, default=torch.get_num_threads(), help="PyTorch's")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.disable(logging.WARNING)
    # Imported here once, and not again in each contender.
    assert transformers.Qwen3MoeForCausalLM is not None
    with scratch_folder() as folder:
        scratch = Path(folder)
        saver = Worker("generator", functools.partial(save_models, scratch))
        saver.wait_until_ready()
        saver.stop()
        size = (scratch / "model" / "model.safetensors").stat().st_size
        say(
            f"A generated Qwen3-MoE of {mebibytes(size)}, in which a token chooses "
            f"{mebibytes(LAYERS * CHOSEN * EXPERT_BYTES)} of experts. "
            f"{arguments.threads} threads, {arguments.rounds} rounds."
        )
        for share in arguments.share:
            run_case(int(size * share), scratch, arguments)


if __name__ == "__main__":
    main()
