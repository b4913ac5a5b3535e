"""llama.cpp under memx-run, beside llama.cpp alone. ./dev bench llama runs this."""

import argparse
import mmap
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import gguf
import huggingface_hub
from disk import build_capsule, drop_from_page_cache, scratch_folder
from llama_models import Shape, convert_smollm, generate, popularity
from tables import at_least, at_most, figure, mebibytes, show

MIB = 1 << 20
REAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Matrices of 4 MiB, as in the benchmark of experts beside the peers.
EXPERTS = Shape(layers=4, width=1024, inner=2048, experts=16, experts_used=2)
BUILD = Path(__file__).parents[2] / "build/dev"
LAUNCHER = str(BUILD / "tools/memx-run/memx-run")
METER = BUILD / "bench/libllama_meter.so"
MMAP = "llama.cpp alone"
SHORT_PROMPT = "The capital of France is"


@dataclass(frozen=True)
class Setup:
    model: Path
    # None is llama.cpp alone, and "auto" the default budget.
    budget: int | str | None = None
    # Offsets and sizes that leave the page cache before each token.
    dropped: list[tuple[int, int]] = field(default_factory=list)
    cached: bool = False
    repack: bool = False
    prompt: str = SHORT_PROMPT
    tokens: int = 28
    # The tokens that are not timed, in which memx learns what to keep.
    settling: int = 8


@dataclass(frozen=True)
class Run:
    text: bytes
    # Seconds from the command's start.
    loaded: float
    first_token: float
    tokens_a_second: float
    bytes_a_token: float


Runs = dict[str, list[Run]]


class Bench:
    def __init__(self, programs: Path, weights: Path, folder: Path, rounds: int) -> None:
        self._programs, self._weights, self._folder = programs, weights, folder
        self._rounds = rounds

    def _run(self, setup: Setup) -> Run:
        log, drops = self._folder / "log", self._folder / "drops"
        drops.write_text("".join(f"{offset} {size}\n" for offset, size in setup.dropped))
        meter = {"LD_PRELOAD": str(METER), "METER_LOG": str(log), "METER_MODEL": str(setup.model)}
        if setup.dropped:
            meter["METER_DROP"] = str(drops)
            # As memx-run sets it for a model that does not fit.
            meter["OMP_WAIT_POLICY"] = "passive"
        launcher = [] if setup.budget is None else [LAUNCHER, f"--budget={setup.budget}", "--"]
        command = [*launcher, str(self._programs / "llama-completion"), "-m", str(setup.model)]
        command += ["-p", setup.prompt, "-n", str(setup.tokens), "-c", "1024", "--seed", "1"]
        command += ["-t", str(len(os.sched_getaffinity(0))), "--ignore-eos", "--no-warmup"]
        command += ["-no-cnv", "--load-mode", "mmap", "--repack" if setup.repack else "--no-repack"]
        if setup.cached:
            with setup.model.open("rb") as file:
                while file.read(16 * MIB):
                    pass
        else:
            drop_from_page_cache(setup.model)

        start = time.monotonic()
        result = subprocess.run(
            command, env=os.environ | meter, stdin=subprocess.DEVNULL, capture_output=True
        )
        if result.returncode != 0:
            raise RuntimeError(result.stderr.decode(errors="replace"))
        graphs = [list(map(float, line.split())) for line in log.read_text().splitlines()]
        # The first token comes from the prompt's last graph, and the last token needs none.
        first, *later = graphs[-setup.tokens :]
        timed = later[setup.settling :]
        # A token lasts until the next is asked for, so the time for dropping pages is left out.
        seconds = sum(after[0] - this[1] for this, after in zip(timed, timed[1:], strict=False))
        count = len(timed) - 1
        return Run(
            result.stdout,
            loaded=graphs[0][0] - start,
            first_token=first[2] - start,
            tokens_a_second=count / seconds,
            bytes_a_token=(timed[-1][3] - timed[0][3]) / count,
        )

    def _race(self, setups: dict[str, Setup], same_text: bool = True) -> Runs:
        runs: Runs = {name: [] for name in setups}
        for number in range(self._rounds):
            for name in list(setups)[:: -1 if number % 2 else 1]:
                runs[name].append(self._run(setups[name]))
        texts = sorted({run.text.rstrip() for each in runs.values() for run in each}, key=len)
        if same_text and not all(texts[-1].startswith(text) for text in texts):
            raise RuntimeError(f"the texts differ: {texts}")
        return runs

    def _real(self) -> Path:
        path = self._folder / "real.gguf"
        if not path.exists():
            needed = ["config.json", "tokenizer.json"]
            config = huggingface_hub.snapshot_download(REAL_MODEL, allow_patterns=needed)
            convert_smollm(self._weights, Path(config), path)
        return path

    def fits(self) -> None:
        alone = Setup(self._real(), tokens=40)
        rows = []
        for cached in (True, False):
            setup = replace(alone, cached=cached, tokens=alone.tokens if cached else 12)
            runs = self._race({"alone": setup, "memx": replace(setup, budget="auto")})
            if cached:
                at_least("fits: to llama.cpp alone", _speedup(runs, "memx", "alone"), 0.97)
                rows.append(["Tokens a second", *(_speed(each) for each in runs.values())])
            state = "with the file cached" if cached else "with nothing cached"
            rows.append(_delay(f"Until it is loaded, {state}", runs, lambda run: run.loaded))
            rows.append(_delay(f"Until the first token, {state}", runs, lambda r: r.first_token))
        show(["SmolLM2-360M fits", "llama.cpp alone", "Under memx-run"], rows)

    def paged(self) -> None:
        model = self._real()
        capsule = build_capsule(model, self._folder / "real.memx")
        size = model.stat().st_size
        setups = {MMAP: Setup(model, dropped=[(0, size)], tokens=9, settling=1)}
        targets = {}
        for percent, target in ((80, 2.5), (50, 1.5)):
            for source, path in (("GGUF", model), ("capsule", capsule)):
                name, budget = f"memx-run at {percent}%, {source}", size * percent // 100
                setups[name] = Setup(path, budget)
                targets[name] = target, (size - budget) * path.stat().st_size / size
        runs = self._race(setups)
        for name, (target, missing) in targets.items():
            at_least(f"{name}: to {MMAP}", _speedup(runs, name, MMAP), target)
            at_most(f"{name}: reads to what does not fit", _read(runs[name]) / missing, 1.15)
        _show_paging(f"SmolLM2-360M ({mebibytes(size)}) does not fit", runs)

    def experts(self) -> None:
        model = generate(self._folder / "experts.gguf", EXPERTS)
        capsule = build_capsule(model, self._folder / "experts.memx")
        size = model.stat().st_size
        paged = Setup(model, size // 3, tokens=100, settling=40)
        best = replace(paged, budget=None, dropped=_unpopular(model, size - size // 3), cached=True)
        ours = {"memx-run, GGUF": paged, "memx-run, capsule": replace(paged, model=capsule)}
        runs = self._race({MMAP: best, **ours})
        for name in ours:
            at_least(f"experts, {name}: to mmap's best case", _speedup(runs, name, MMAP), 1)
        _show_paging(f"A generated mixture ({mebibytes(size)}) in a third of its size", runs)

    def repack(self) -> None:
        rows = []
        generated = generate(self._folder / "dense.gguf", Shape(layers=8, width=1024, inner=4096))
        for source, title in ((self._real(), "SmolLM2-360M"), (generated, "generated")):
            for kind in ("Q4_0", "Q4_K_M"):
                model = self._folder / "quantised.gguf"
                quantize = [self._programs / "llama-quantize", source, model, kind]
                subprocess.run(list(map(str, quantize)), check=True, capture_output=True)
                off = Setup(model, cached=True, prompt="one two three " * 20, settling=2)
                runs = self._race({"off": off, "on": replace(off, repack=True)}, same_text=False)
                prompt = _ratio(runs, "on", "off", lambda run: run.first_token - run.loaded)
                ratios = prompt, _speedup(runs, "off", "on")
                rows.append([f"{kind}, {title}", *(f"{each:.2f}" for each in ratios)])
        show(["llama.cpp alone, repacking off against on", "A prompt", "Single tokens"], rows)


def _unpopular(model: Path, size: int) -> list[tuple[int, int]]:
    """That many bytes of the least popular experts: what a cache that knew the odds would lack."""
    experts = []
    for tensor in gguf.GGUFReader(model).tensors:
        if "_exps" in tensor.name:
            each = tensor.n_bytes // EXPERTS.experts
            order = popularity(int(tensor.name.split(".")[1]), EXPERTS.experts)
            experts += [
                (-rank, tensor.data_offset + n * each, each) for rank, n in enumerate(order)
            ]
    chosen = sorted(experts)[: size // experts[0][2]]
    # Joined, because the kernel keeps a large folio that a drop covers only in part.
    runs: list[tuple[int, int]] = []
    for offset, each in sorted(expert[1:] for expert in chosen):
        start = runs.pop()[0] if runs and sum(runs[-1]) == offset else offset
        runs.append((start, offset + each - start))
    return [(offset - offset % mmap.PAGESIZE, each) for offset, each in runs]


def _ratio(runs: Runs, subject: str, baseline: str, value: Callable[[Run], float]) -> float:
    return median(value(a) / value(b) for a, b in zip(runs[subject], runs[baseline], strict=True))


def _speedup(runs: Runs, subject: str, baseline: str) -> float:
    return _ratio(runs, subject, baseline, lambda run: run.tokens_a_second)


def _speed(runs: list[Run]) -> str:
    return figure(median(run.tokens_a_second for run in runs))


def _read(runs: list[Run]) -> float:
    return median(run.bytes_a_token for run in runs)


def _show_paging(title: str, runs: Runs) -> None:
    rows = (
        [name, _speed(each), f"{_speedup(runs, name, MMAP):.2f}", mebibytes(_read(each))]
        for name, each in runs.items()
    )
    show([title, "Tokens/s", "Speed", "Read for a token"], rows)


def _delay(title: str, runs: Runs, value: Callable[[Run], float]) -> list[str]:
    more = median(value(a) - value(b) for a, b in zip(runs["memx"], runs["alone"], strict=True))
    at_most(f"{title}: seconds more", more, 0.05)
    return [title, *(f"{median(map(value, each)):.2f} s" for each in runs.values())]


def main() -> None:
    cases = ["fits", "paged", "experts", "repack"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama-completion")
    parser.add_argument("weights", type=Path, help=f"the safetensors file of {REAL_MODEL}")
    parser.add_argument("--case", action="append", choices=cases)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with scratch_folder() as folder:
        bench = Bench(options.programs, options.weights, Path(folder), options.rounds)
        for case in options.case or cases:
            getattr(bench, case)()


if __name__ == "__main__":
    main()
