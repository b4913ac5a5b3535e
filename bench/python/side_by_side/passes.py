"""Speed against budget, for passes over a whole model."""

import itertools
from pathlib import Path

from side_by_side import chart
from side_by_side.native import MIB
from side_by_side.race import Race, digests_of, seconds
from side_by_side.readers import Accelerate, DirectReads, Memx, Mmap, PlainMemory, Reading
from side_by_side.tables import figure, marked, speed, speedup, table
from side_by_side.weights import Weights

FITS, MOST, EIGHTH = 1.1, 0.8, 0.125
FEW_SHARES = [FITS, MOST, EIGHTH]
ALL_SHARES = [FITS, 1.0, 0.9, MOST, 0.65, 0.5, 0.35, 0.2, EIGHTH, 0.1]

CAPSULE, SOURCE = "memx, capsule", "memx, safetensors"
COLD, BEST, DIRECT, PLAIN = "mmap, cold", "mmap, best case", "direct reads", "plain memory"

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
    expected, sweep = digests_of(weights), {}
    with Race(readers) as race:
        for share in shares:
            sweep[share] = race.passes(int(share * weights.size), rounds)
            race.check_every_byte(expected, [] if share == MOST else [CAPSULE, SOURCE])
            for name in (CAPSULE, SOURCE):
                race.workers[name].call("check_memory")
    return sweep


def _speeds(weights: Weights, sweep: Sweep) -> dict[float, dict[str, float]]:
    return {
        share: {name: speed(weights.size, seconds(each)) for name, each in readings.items()}
        for share, readings in sweep.items()
    }


TARGETS = {
    "110%: to plain memory": 0.97,
    "80%: to the fastest resident": 0.55,
    f"80%: to {BEST}": 1,
    f"12.5%: to {DIRECT}": 1.25,
    f"12.5%: to {COLD}": 2,
}


def _against_targets(weights: Weights, sweep: Sweep) -> list[str]:
    def against(share: float, peer: str) -> float:
        return speedup(seconds(sweep[share][CAPSULE]), seconds(sweep[share][peer]))

    if any(reading.disk_bytes for reading in sweep[FITS][CAPSULE]):
        raise SystemExit(f"memx read from the disk although {weights.name} fits")
    # Resident memory differs in speed, by where a virtual machine's host has put it.
    speeds = _speeds(weights, sweep)
    fastest = max(*speeds[FITS].values(), speeds[MOST][PLAIN])
    ratios = [
        against(FITS, PLAIN),
        speeds[MOST][CAPSULE] / fastest,
        against(MOST, BEST),
        against(EIGHTH, DIRECT),
        against(EIGHTH, COLD),
    ]
    pairs = zip(ratios, TARGETS.values(), strict=True)
    return [weights.name, *(marked(f"{ratio:.2f}", ratio >= target) for ratio, target in pairs)]


def _steps(speeds: dict[float, dict[str, float]]) -> str:
    ours = [each[CAPSULE] for each in speeds.values()]
    steps = [less / more for more, less in itertools.pairwise(ours)]
    return f"A step down in budget keeps {min(steps):.2f} to {max(steps):.2f} of a capsule's speed."


def run(swept: list[Weights], others: list[Weights], rounds: int, picture: Path) -> str:
    parts, curves = [], {}
    verdicts = [["Target", *(f"{target:.2f}" for target in TARGETS.values())]]
    for weights in swept + others:
        sweep = _sweep(weights, ALL_SHARES if weights in swept else FEW_SHARES, rounds)
        speeds = _speeds(weights, sweep)
        title = f"{weights.name} ({weights.size // MIB} MiB)"
        rows = ([f"{s * 100:g}%", *map(figure, each.values())] for s, each in speeds.items())
        parts.append(table([title, *speeds[FITS]], rows))
        if weights in swept:
            curves[title] = speeds
            parts.append(f"{_steps(speeds)}\n")
        verdicts.append(_against_targets(weights, sweep))
    chart.draw(curves, picture)
    return "\n".join([table(["From a capsule", *TARGETS], verdicts), *parts])
