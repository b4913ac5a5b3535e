"""How benchmarks report: figures as Markdown on standard output, and targets on standard error."""

import statistics
import sys
from collections.abc import Iterable, Sequence


def say(paragraph: str) -> None:
    print(paragraph, end="\n\n", flush=True)


def show(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    say("\n".join([first, "|---" * len(header) + "|", *others]))


def speed(size: int, seconds: Sequence[float]) -> float:
    """In GB/s."""
    return size / statistics.median(seconds) / 1e9


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """From the seconds of the same rounds."""
    return statistics.median(b / a for a, b in zip(ours, theirs, strict=True))


def figure(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:.{1 if size < 10 * 2**20 else 0}f} MiB"


def at_least(what: str, value: float, target: float) -> None:
    _verdict(value >= target, f"{what}: {value:.3f}, at least {target:g}")


def at_most(what: str, value: float, target: float) -> None:
    _verdict(value <= target, f"{what}: {value:.3f}, at most {target:g}")


def _verdict(is_met: bool, text: str) -> None:
    print("target met:   " if is_met else "target MISSED:", text, file=sys.stderr, flush=True)
