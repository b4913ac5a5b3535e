"""Speed against budget, for passes over a whole model."""

import itertools
from pathlib import Path

from side_by_side import chart
from side_by_side.native import MIB
from side_by_side.race import Race, seconds
from side_by_side.readers import Accelerate, DirectReads, Memx, Mmap, PlainMemory, Reading
from side_by_side.tables import Targets, figure, speed, speedup, table
from side_by_side.weights import Weights

FITS, MOST, EIGHTH = 1.1, 0.8, 0.125
FEW_SHARES = [FITS, MOST, EIGHTH]
ALL_SHARES = [FITS, 1.0, 0.9, MOST, 0.65, 0.5, 0.35, 0.2, EIGHTH, 0.1]

CAPSULE, SOURCE = "memx, capsule", "memx, safetensors"
COLD, BEST, DIRECT, PLAIN = "mmap, default", "mmap, best case", "direct reads", "plain memory"

# By the budget's share of the size, then by reader.
Sweep = dict[float, dict[str, list[Reading]]]


def _sweep(weights: Weights, shares: list[float], rounds: int) -> Sweep:
    readers = {
        CAPSULE: lambda: Memx(weights.capsule),
        SOURCE: lambda: Memx(weights.source),
        BEST: lambda: Mmap(weights, best_case=True),
        COLD: lambda: Mmap(weights, best_case=False),
        "accelerate": lambda: Accelerate(weights),
        DIRECT: lambda: DirectReads(weights),
        PLAIN: lambda: PlainMemory(weights),
    }
    with Race(readers) as race:
        sweep = {share: race.passes(int(share * weights.size), rounds) for share in shares}
        race.check_every_byte()
        for name in (CAPSULE, SOURCE):
            if race.workers[name].call("cached_bytes") > 4 * MIB:
                raise SystemExit(f"{name} has memory outside its budget, in the page cache")
    return sweep


def _speeds(weights: Weights, sweep: Sweep) -> dict[float, dict[str, float]]:
    return {
        share: {name: speed(weights.size, seconds(each)) for name, each in readings.items()}
        for share, readings in sweep.items()
    }


def _add_targets(targets: Targets, name: str, sweep: Sweep) -> None:
    def against(share: float, peer: str, target: float) -> None:
        ratio = speedup(seconds(sweep[share][CAPSULE]), seconds(sweep[share][peer]))
        targets.at_least(f"{name}, at {share * 100:g}%: to {peer}", ratio, target)

    against(FITS, PLAIN, 0.97)
    read = sum(reading.disk_bytes for reading in sweep[FITS][CAPSULE])
    targets.at_most(f"{name}, at {FITS * 100:g}%: bytes from disk", read, 0, "{}")
    against(MOST, PLAIN, 0.55)
    against(MOST, BEST, 1)
    against(EIGHTH, DIRECT, 1.25)
    against(EIGHTH, COLD, 2)


def _steps(speeds: dict[float, dict[str, float]]) -> str:
    ours = [each[CAPSULE] for each in speeds.values()]
    steps = [less / more for more, less in itertools.pairwise(ours)]
    return f"A step down in budget keeps {min(steps):.2f} to {max(steps):.2f} of a capsule's speed."


def run(swept: list[Weights], others: list[Weights], rounds: int, picture: Path) -> str:
    parts, curves, targets = [], {}, Targets()
    for weights in swept + others:
        sweep = _sweep(weights, ALL_SHARES if weights in swept else FEW_SHARES, rounds)
        speeds = _speeds(weights, sweep)
        title = f"{weights.name} ({weights.size // MIB} MiB)"
        rows = ([f"{s * 100:g}%", *map(figure, each.values())] for s, each in speeds.items())
        parts.append(table([title, *speeds[FITS]], rows))
        if weights in swept:
            curves[title] = speeds
            parts.append(f"{_steps(speeds)}\n")
            _add_targets(targets, weights.name, sweep)
    chart.draw(curves, picture)
    return "\n".join([*parts, str(targets)])
