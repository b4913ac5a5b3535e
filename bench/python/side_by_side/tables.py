"""Markdown for docs/peers.md."""

import statistics
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))


def speed(size: int, seconds: Sequence[float]) -> float:
    """In GB/s."""
    return size / statistics.median(seconds) / 1e9


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """From the seconds of the same rounds."""
    return statistics.median(b / a for a, b in zip(ours, theirs, strict=True))


def figure(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}"


def marked(value: str, meets_target: bool) -> str:
    return value if meets_target else f"**{value}**"


class Targets:
    """Figures beside what is aimed for."""

    def __init__(self) -> None:
        self._rows: list[list[str]] = []

    def at_least(self, what: str, value: float, target: float, form: str = "{:.2f}") -> None:
        self._add(what, form.format(value), form.format(target), value >= target)

    def at_most(self, what: str, value: float, target: float, form: str = "{:.2f}") -> None:
        self._add(what, form.format(value), f"at most {form.format(target)}", value <= target)

    def _add(self, what: str, value: str, target: str, met: bool) -> None:
        self._rows.append([what, marked(value, met), target])

    def __str__(self) -> str:
        return table(["memx", "Measured", "Target"], self._rows)
