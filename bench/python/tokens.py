"""Tokens per second under a budget, against plain RAM, accelerate's disk offload and memopro.

Contenders take turns, round by round. A ratio is the median of the rounds' ratios, and every
round's logits must equal those from plain RAM.
"""

import argparse
import dataclasses
import logging
import operator
import os
import shutil
import statistics
import sys
from pathlib import Path

import huggingface_hub
import torch
import transformers
from contenders import Contender, Setup, Work
from disk import build_capsule, direct_read_rate, drop_from_page_cache, scratch_folder

MIB = 1 << 20
SOURCES = {"capsule": "model.memx", "safetensors": "model.safetensors"}
PEERS = ("accelerate", "memopro")
FIRST_TOKEN = "first-token"
# Below this the disk sets the pace, and the target is in its terms.
LEAST_IN_MEMORY = 0.7
REFERENCE = "capsule at 80%"


@dataclasses.dataclass(frozen=True)
class Case:
    share: float
    targets: str
    work: Work = dataclasses.field(default_factory=Work)


FASTER = "1.5 of RAM with AVX2, and 1.1 where PyTorch has BF16 instructions"
BY_THE_DISK = "at most 1.25 of the bound; 1.3 of accelerate"
LARGE = {"batch-8": Work(8, steps=2), "batch-64": Work(64, steps=1), "prompt": Work(1, 512, 1)}
CASES = {
    "fits": Case(2.0, f"{FASTER}; paged 0.97"),
    "80": Case(0.8, f"{FASTER}; paged 0.45, and 0.8 of read-only"),
    "70": Case(0.7, "1.1 of RAM"),
    "50": Case(0.5, BY_THE_DISK),
    "25": Case(0.25, BY_THE_DISK),
    "10": Case(0.1, "no cliff"),
    **{f"{name}-fits": Case(2.0, "0.97 of RAM", work) for name, work in LARGE.items()},
    **{f"{name}-80": Case(0.8, "0.9 of RAM", work) for name, work in LARGE.items()},
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a hub name or a folder")
    add("--case", nargs="+", choices=[*CASES, FIRST_TOKEN], default=[*CASES, FIRST_TOKEN])
    add("--source", nargs="+", choices=SOURCES, default=list(SOURCES))
    add("--no-peers", action="store_true", help="nor memx without its multiply")
    add("--rounds", type=int, default=5, help="timed rounds, after one to warm up")
    add("--threads", type=int, default=torch.get_num_threads(), help="PyTorch's")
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


def prepare(model: Path, scratch: Path) -> None:
    """The peers get a copy of their own, since pages that others have mapped cannot be dropped."""
    shutil.copy(model / "config.json", scratch)
    weights = model / SOURCES["safetensors"]
    (scratch / weights.name).symlink_to(weights.resolve())
    build_capsule(weights, scratch / SOURCES["capsule"])
    (scratch / "peers").mkdir()
    for path in (model / "config.json", weights):
        shutil.copy(path, scratch / "peers")
    drop_from_page_cache(scratch / "peers")


def budget_for(share: float, scratch: Path) -> int:
    return int((scratch / SOURCES["safetensors"]).stat().st_size * share)


def speedup(contender: Contender, baseline: Contender | None) -> str:
    if baseline is None or baseline is contender:
        return ""
    pairs = zip(contender.rounds, baseline.rounds, strict=True)
    return f"{statistics.median(theirs.seconds / ours.seconds for ours, theirs in pairs):.2f}"


def report(contenders: dict[str, Contender], work: Work) -> None:
    row = "  {:<22}{:>9}{:>15}{:>8}{:>14}{:>12}{:>10}{:>8}{:>10}{:>10}".format
    ratios = ("of RAM", "of accelerate", "of memopro")
    print(row("", "tokens/s", "range", *ratios, "disk MiB", "faults", "stall ms", "peak MiB"))
    for name, contender in contenders.items():
        rounds = contender.rounds
        speeds = [work.batch * work.length / each.seconds for each in rounds]
        baselines = ("RAM", *PEERS)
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


def report_bound(contenders: dict[str, Contender], scratch: Path, budget: int) -> None:
    """The time at 80%, or the disk's for the stored bytes beyond the budget, if that is longer."""
    for source, file in SOURCES.items():
        if source not in contenders:
            continue
        rate = statistics.median(direct_read_rate(scratch / file) for _ in range(5))
        on_disk = max((scratch / file).stat().st_size - budget, 0) / rate
        pairs = zip(contenders[source].rounds, contenders[REFERENCE].rounds, strict=True)
        ratio = statistics.median(
            ours.seconds / max(at_80.seconds, on_disk) for ours, at_80 in pairs
        )
        print(f"  {source}: {ratio:.2f} of the bound, with direct reads at {rate / 1e9:.1f} GB/s")


def setups_for(case: Case, scratch: Path, arguments: argparse.Namespace) -> dict[str, Setup]:
    ram = Setup("ram", scratch, budget_for(case.share, scratch), arguments.threads, case.work)

    def like_ram(kind: str, name: str) -> Setup:
        return dataclasses.replace(ram, kind=kind, path=scratch / name)

    setups = {"RAM": ram, **{name: like_ram("memx", SOURCES[name]) for name in arguments.source}}
    if case.share < LEAST_IN_MEMORY:
        capsule = like_ram("memx", SOURCES["capsule"])
        setups[REFERENCE] = dataclasses.replace(capsule, budget=budget_for(0.8, scratch))
    if case.work == Work() and not arguments.no_peers:
        setups |= {
            kind: like_ram(kind, SOURCES["capsule"]) for kind in ("paged", "paged read-only")
        }
        setups |= {kind: like_ram(kind, "peers") for kind in PEERS if 0.2 < case.share < 1}
    return setups


def run_case(name: str, scratch: Path, arguments: argparse.Namespace) -> None:
    case = CASES[name]
    budget = budget_for(case.share, scratch)
    print(f"\n{name}: budget {budget / MIB:.0f} MiB\n  targets: {case.targets}", flush=True)
    setups = setups_for(case, scratch, arguments)
    contenders = {}
    for label, setup in setups.items():
        contenders[label] = Contender(label, setup)
        # One at a time, since memx chooses its forms by the speed that it finds the disk to have.
        contenders[label].wait_until_ready()
    expected = None
    for timed in [False] + [True] * arguments.rounds:
        for contender in contenders.values():
            result = contender.run()
            expected = expected or result.logits_digest
            if result.logits_digest != expected:
                sys.exit(f"{name}: the logits of {contender.name} differ from those in plain RAM")
            if timed:
                contender.rounds.append(result)
    for contender in contenders.values():
        contender.stop()
    report(contenders, case.work)
    if REFERENCE in contenders:
        report_bound(contenders, scratch, budget)


def run_first_token(scratch: Path, arguments: argparse.Namespace) -> None:
    print(f"\n{FIRST_TOKEN}: loading and a short prompt, in a new process, with nothing cached")
    print("  targets: 1.2 of transformers, from a capsule", flush=True)
    budget = budget_for(2.0, scratch)
    setups = {"transformers": Setup("mapped", scratch / "peers", budget, arguments.threads)}
    for name in arguments.source:
        setups[name] = Setup("memx", scratch / SOURCES[name], budget, arguments.threads)
    times: dict[str, list[float]] = {name: [] for name in setups}
    digests = set()
    for _ in range(arguments.rounds):
        for name, setup in setups.items():
            drop_from_page_cache(scratch)
            contender = Contender(name, setup)
            seconds, digest = contender.call("first_token")
            contender.stop()
            times[name].append(seconds)
            digests.add(digest)
    if len(digests) > 1:
        sys.exit(f"{FIRST_TOKEN}: the logits differ")
    for name, ours in times.items():
        ratio = statistics.median(map(operator.truediv, times["transformers"], ours))
        print(f"  {name:<22}{statistics.median(ours):6.2f} s{ratio:8.2f} of transformers")


def main() -> None:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.disable(logging.WARNING)
    model = find_model(arguments.model)
    # Imported here once, and not again in each contender.
    getattr(transformers, transformers.AutoConfig.from_pretrained(model).architectures[0])
    print(f"{arguments.model}: medians of {arguments.rounds} rounds, {arguments.threads} threads")
    print("Disk reads, faults and stalls are per call of the model.")
    print("The peak is the process's growth by the kernel's count, with activations.")
    print('"paged" is memx from the capsule with MEMX_MULTIPLY=off.')
    with scratch_folder() as folder:
        scratch = Path(folder)
        prepare(model, scratch)
        for name in arguments.case:
            if name == FIRST_TOKEN:
                run_first_token(scratch, arguments)
            else:
                run_case(name, scratch, arguments)


if __name__ == "__main__":
    main()
