"""Tokens per second under a budget, against plain RAM and against accelerate's disk offload.

Contenders take turns, round by round. A ratio is the median of the rounds' ratios, and every
round's logits must equal those from plain RAM.
"""

import argparse
import dataclasses
import logging
import os
import shutil
import statistics
import sys
from pathlib import Path

import huggingface_hub
import transformers
from contenders import Contender, Setup
from disk import build_capsule, drop_from_page_cache, scratch_folder

MIB = 1 << 20
SOURCES = {"capsule": "model.memx", "safetensors": "model.safetensors"}
MODES = ["writable", "read-only"]


@dataclasses.dataclass(frozen=True)
class Case:
    share: float
    spare_cores: int
    targets: str


CASES = {
    "fits": Case(2.0, 0, "0.97 of RAM"),
    "80-spare": Case(0.8, 1, "0.8 of RAM; ahead of accelerate; writable 0.8 of read-only"),
    "80-busy": Case(0.8, 0, "0.45 of RAM; ahead of accelerate; writable 0.8 of read-only"),
    "25-spare": Case(0.25, 1, "1.3 of accelerate; writable 0.8 of read-only"),
    "25-busy": Case(0.25, 0, "1.3 of accelerate; writable 0.8 of read-only"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    add("--case", nargs="+", choices=CASES, default=list(CASES))
    add("--source", nargs="+", choices=SOURCES, default=list(SOURCES))
    add("--mode", nargs="+", choices=MODES, default=MODES)
    add("--no-accelerate", action="store_true")
    add("--rounds", type=int, default=5, help="timed rounds, after one to warm up")
    add("--tokens", type=int, default=6, help="in each round")
    return parser.parse_args()


def find_model(name: str) -> Path:
    if os.path.isdir(name):
        return Path(name)
    patterns = ["config.json", SOURCES["safetensors"]]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except OSError as error:
        print(f"skipped: cannot download {name}: {error}")
        sys.exit(0)


def prepare(model: Path, scratch: Path, with_accelerate: bool) -> None:
    """accelerate gets a copy of its own, since pages that others have mapped cannot be dropped."""
    shutil.copy(model / "config.json", scratch)
    weights = model / SOURCES["safetensors"]
    (scratch / weights.name).symlink_to(weights.resolve())
    build_capsule(weights, scratch / SOURCES["capsule"])
    if with_accelerate:
        (scratch / "accelerate").mkdir()
        for path in (model / "config.json", weights):
            shutil.copy(path, scratch / "accelerate")
        drop_from_page_cache(scratch / "accelerate")


def speedup(contender: Contender, baseline: Contender | None) -> str:
    if baseline is None or baseline is contender:
        return ""
    pairs = zip(contender.rounds, baseline.rounds, strict=True)
    return f"{statistics.median(theirs.seconds / ours.seconds for ours, theirs in pairs):.2f}"


def report(contenders: dict[str, Contender]) -> None:
    row = "  {:<22}{:>9}{:>15}{:>8}{:>14}{:>13}{:>10}{:>8}{:>10}{:>10}".format
    ratios = ("of RAM", "of accelerate", "of read-only")
    print(row("", "tokens/s", "range", *ratios, "disk MiB", "faults", "stall ms", "peak MiB"))
    for name, contender in contenders.items():
        rounds = contender.rounds
        speeds = [1 / each.seconds for each in rounds]
        baselines = ("RAM", "accelerate", name.replace("writable", "read-only"))
        pager = [
            f"{statistics.median(each.faults for each in rounds):.0f}",
            f"{statistics.median(each.stall_seconds for each in rounds) * 1000:.1f}",
            f"{rounds[-1].peak_bytes / MIB:.0f}",
        ]
        print(
            row(
                name,
                f"{statistics.median(speeds):.2f}",
                f"{min(speeds):.2f}-{max(speeds):.2f}",
                *(speedup(contender, contenders.get(baseline)) for baseline in baselines),
                f"{statistics.median(each.disk_bytes for each in rounds) / MIB:.1f}",
                *(pager if rounds[-1].peak_bytes else [""] * len(pager)),
            ),
            flush=True,
        )


def run_case(name: str, scratch: Path, arguments: argparse.Namespace) -> None:
    case = CASES[name]
    budget = int((scratch / SOURCES["safetensors"]).stat().st_size * case.share)
    threads = max(len(os.sched_getaffinity(0)) - case.spare_cores, 1)
    print(f"\n{name}: budget {budget / MIB:.0f} MiB, {threads} PyTorch thread(s)")
    print(f"  targets: {case.targets}", flush=True)

    plans = {"RAM": ("ram", scratch)}
    if case.share < 1 and not arguments.no_accelerate:
        plans["accelerate"] = ("accelerate", scratch / "accelerate")
    for source in arguments.source:
        for mode in arguments.mode:
            plans[f"{source} {mode}"] = (mode, scratch / SOURCES[source])

    contenders = {}
    for label, (kind, path) in plans.items():
        contenders[label] = Contender(label, Setup(kind, path, budget, threads, arguments.tokens))
    expected = contenders["RAM"].run().logits_digest
    for timed in [False] + [True] * arguments.rounds:
        for contender in contenders.values():
            result = contender.run()
            if result.logits_digest != expected:
                sys.exit(f"{name}: the logits of {contender.name} differ from those in plain RAM")
            if timed:
                contender.rounds.append(result)
    for contender in contenders.values():
        contender.stop()
    report(contenders)


def main() -> None:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.disable(logging.WARNING)
    model = find_model(arguments.model)
    # Imported here once, and not again in each contender.
    getattr(transformers, transformers.AutoConfig.from_pretrained(model).architectures[0])
    print(f"{arguments.model}: medians of {arguments.rounds} rounds of {arguments.tokens} tokens")
    print("Disk reads, faults and stalls are per token.")
    with scratch_folder() as scratch:
        prepare(model, Path(scratch), not arguments.no_accelerate)
        for name in arguments.case:
            run_case(name, Path(scratch), arguments)


if __name__ == "__main__":
    main()
