"""Tokens per second under a budget, against plain RAM, mmap, accelerate's offload and memopro.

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

import chart
import huggingface_hub
import torch
import transformers
from contenders import Contender, Setup, Work
from disk import build_capsule, direct_read_rate, drop_from_page_cache, scratch_folder
from tables import at_least, at_most, figure, mebibytes, say, show, speedup

SOURCES = {"capsule": "model.memx", "safetensors": "model.safetensors"}
RAM, PAGED, BEST, COLD = "plain RAM", "memx, paged", "mmap, best case", "mmap, cold"
FIRST_TOKEN = "first-token"
FITS = 1.1
# Below this the disk sets the pace, and the target is in its terms.
LEAST_IN_MEMORY = 0.7
REFERENCE = "capsule at 80%"
# PyTorch's own product is much faster with BF16 instructions.
FASTER = 1.1 if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else 1.5


@dataclasses.dataclass(frozen=True)
class Case:
    share: float
    # The least speed that is aimed for, of plain RAM's.
    target: float = 0
    work: Work = dataclasses.field(default_factory=Work)


LARGE = {"batch-8": Work(8, steps=2), "batch-64": Work(64, steps=1), "prompt": Work(1, 512, 1)}
SINGLE = {
    "fits": Case(FITS, FASTER),
    "80": Case(0.8, FASTER),
    "70": Case(0.7, 1.1),
    "50": Case(0.5),
    "25": Case(0.25),
    "10": Case(0.1),
}
CASES = {
    **SINGLE,
    **{f"{name}-fits": Case(FITS, 0.97, work) for name, work in LARGE.items()},
    **{f"{name}-80": Case(0.8, 0.9, work) for name, work in LARGE.items()},
}

Contenders = dict[str, Contender]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a hub name or a folder")
    add("--case", nargs="+", choices=[*CASES, FIRST_TOKEN], default=[*CASES, FIRST_TOKEN])
    add("--source", nargs="+", choices=SOURCES, default=list(SOURCES))
    add("--no-peers", action="store_true", help="nor memx without its multiply")
    add("--rounds", type=int, default=5, help="timed rounds, after one to warm up")
    add("--threads", type=int, default=torch.get_num_threads(), help="PyTorch's")
    add("--chart", type=Path, help="an SVG file for the speeds of single tokens")
    return parser.parse_args()


def find_model(name: str) -> Path:
    if os.path.isdir(name):
        return Path(name)
    patterns = ["config.json", SOURCES["safetensors"]]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except OSError as error:
        sys.exit(f"cannot download {name}: {error}")


def prepare(model: Path, scratch: Path) -> None:
    """Each contender has files of its own, or it would find what it lacks in another's memory."""
    shutil.copy(model / "config.json", scratch)
    weights = model / SOURCES["safetensors"]
    (scratch / weights.name).symlink_to(weights.resolve())
    build_capsule(weights, scratch / SOURCES["capsule"])
    for name in ("paged.memx", "reference.memx"):
        drop_from_page_cache(Path(shutil.copy(scratch / SOURCES["capsule"], scratch / name)))
    for folder in (scratch / name for name in ("peers", "best", "cold", "memopro")):
        folder.mkdir()
        for path in (model / "config.json", weights):
            shutil.copy(path, folder)
        drop_from_page_cache(folder)


def budget_for(share: float, scratch: Path) -> int:
    return int((scratch / SOURCES["safetensors"]).stat().st_size * share)


def seconds_of(contender: Contender) -> list[float]:
    return [each.seconds for each in contender.rounds]


def against(contenders: Contenders, name: str, baseline: str) -> float:
    return speedup(seconds_of(contenders[name]), seconds_of(contenders[baseline]))


def tokens_a_second(contender: Contender, work: Work) -> float:
    return work.batch * work.length / statistics.median(seconds_of(contender))


def check_targets(name: str, contenders: Contenders, scratch: Path) -> None:
    case = CASES[name]
    for source, file in SOURCES.items():
        if (label := f"memx, {source}") not in contenders:
            continue
        what = f"{name}, {source}"
        if case.target:
            at_least(f"{what}: to {RAM}", against(contenders, label, RAM), case.target)
        if "accelerate" in contenders:
            at_least(f"{what}: to accelerate", against(contenders, label, "accelerate"), 1.3)
        if REFERENCE in contenders:
            # The time at 80%, or the disk's for the stored bytes beyond the budget, if longer.
            rate = statistics.median(direct_read_rate(scratch / file) for _ in range(5))
            beyond = (scratch / file).stat().st_size - budget_for(case.share, scratch)
            bounds = [max(each, beyond / rate) for each in seconds_of(contenders[REFERENCE])]
            at_most(
                f"{what}: time to its bound", speedup(bounds, seconds_of(contenders[label])), 1.25
            )
    if PAGED in contenders and case.share >= 0.8:
        target = 0.97 if case.share > 1 else 0.45
        at_least(f"{name}, paged: to {RAM}", against(contenders, PAGED, RAM), target)


def label_of(case: Case) -> str:
    budget, work = f"{case.share:.0%}", case.work
    if work == Work():
        return budget
    what = f"A prompt of {work.length} tokens" if work.length > 1 else f"A batch of {work.batch}"
    return f"{what}, at {budget}"


def show_speeds(title: str, results: dict[Case, Contenders]) -> None:
    names = dict.fromkeys(name for each in results.values() for name in each)
    others = [name for name in names if name not in (RAM, REFERENCE)]
    rows = (
        [
            label_of(case),
            f"{figure(tokens_a_second(each[RAM], case.work))} tokens/s",
            *(f"{against(each, name, RAM):.2f}" if name in each else "" for name in others),
        ]
        for case, each in results.items()
    )
    show([title, RAM, *others], rows)


def show_costs(results: dict[Case, Contenders], source: str, scratch: Path) -> None:
    rows = []
    for case, each in results.items():
        rounds = each[f"memx, {source}"].rounds
        read = statistics.median(each.disk_bytes for each in rounds)
        sizes = budget_for(case.share, scratch), rounds[-1].peak_bytes, read
        rows.append([label_of(case), *map(mebibytes, sizes)])
    show([f"memx, {source}", "Budget", "Peak growth of the process", "Read for a token"], rows)


def setups_for(case: Case, scratch: Path, arguments: argparse.Namespace) -> dict[str, Setup]:
    ram = Setup("ram", scratch, budget_for(case.share, scratch), arguments.threads, case.work)

    def like_ram(kind: str, name: str) -> Setup:
        return dataclasses.replace(ram, kind=kind, path=scratch / name)

    setups = {RAM: ram}
    setups |= {f"memx, {name}": like_ram("memx", SOURCES[name]) for name in arguments.source}
    if 0.2 < case.share < LEAST_IN_MEMORY:
        capsule = like_ram("memx", "reference.memx")
        setups[REFERENCE] = dataclasses.replace(capsule, budget=budget_for(0.8, scratch))
    if case.work == Work() and not arguments.no_peers:
        setups[PAGED] = like_ram("paged", "paged.memx")
        setups[BEST] = like_ram("best mapping", "best")
        if case.share < 1:
            setups[COLD] = like_ram("cold mapping", "cold")
        if 0.2 < case.share < 1:
            setups["accelerate"] = like_ram("accelerate", "peers")
            setups["memopro"] = like_ram("memopro", "memopro")
    return setups


def run_case(name: str, scratch: Path, arguments: argparse.Namespace) -> Contenders:
    setups = setups_for(CASES[name], scratch, arguments)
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
    for label, setup in setups.items():
        # No contender stores the model in less than its capsule.
        beyond = (scratch / SOURCES["capsule"]).stat().st_size - setup.budget
        if label != RAM and max(each.disk_bytes for each in contenders[label].rounds) < beyond / 2:
            sys.exit(f"{name}: {label} read too little to have kept to its budget")
    check_targets(name, contenders, scratch)
    return contenders


def run_first_token(scratch: Path, arguments: argparse.Namespace) -> None:
    budget = budget_for(FITS, scratch)
    setups = {"transformers": Setup("mapped", scratch / "peers", budget, arguments.threads)}
    for name in arguments.source:
        setups[f"memx, {name}"] = Setup("memx", scratch / SOURCES[name], budget, arguments.threads)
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
    medians = [f"{statistics.median(each):.2f} s" for each in times.values()]
    show(["With nothing cached", *times], [["Loading and a short prompt", *medians]])
    if ours := times.get("memx, capsule"):
        at_least(f"{FIRST_TOKEN}: to transformers", speedup(ours, times["transformers"]), 1.2)


def report(results: dict[Case, Contenders], scratch: Path, arguments: argparse.Namespace) -> None:
    single = {case: each for case, each in results.items() if case.work == Work()}
    large = {case: each for case, each in results.items() if case not in single}
    if single:
        show_speeds("Budget", single)
        show_costs(single, arguments.source[0], scratch)
    if large:
        show_speeds("Work", large)
    if arguments.chart:
        speeds = {
            case.share: {name: tokens_a_second(one, case.work) for name, one in each.items()}
            for case, each in single.items()
        }
        chart.draw(f"{Path(arguments.model).name} in PyTorch", speeds, arguments.chart)


def main() -> None:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.disable(logging.WARNING)
    model = find_model(arguments.model)
    # Imported here once, and not again in each contender.
    getattr(transformers, transformers.AutoConfig.from_pretrained(model).architectures[0])
    with scratch_folder() as folder:
        scratch = Path(folder)
        prepare(model, scratch)
        size = mebibytes(budget_for(1, scratch))
        say(f"{arguments.model} ({size}), {arguments.threads} threads, {arguments.rounds} rounds.")
        names = [name for name in arguments.case if name != FIRST_TOKEN]
        report({CASES[n]: run_case(n, scratch, arguments) for n in names}, scratch, arguments)
        if FIRST_TOKEN in arguments.case:
            run_first_token(scratch, arguments)


if __name__ == "__main__":
    main()
