"""Speed against budget, for passes over a whole model."""

from tables import at_least, figure, show, speed, speedup

from side_by_side.native import MIB
from side_by_side.race import Race, digests_of, seconds
from side_by_side.readers import Accelerate, DirectReads, Memx, Mmap, PlainMemory, Reading
from side_by_side.weights import Weights

FITS, MOST, EIGHTH = 1.1, 0.8, 0.125
SHARES = [FITS, 0.9, MOST, 0.65, 0.5, 0.25, EIGHTH]

CAPSULE, SOURCE = "memx, capsule", "memx, safetensors"
COLD, BEST, DIRECT, PLAIN = "mmap, cold", "mmap, best case", "direct reads", "plain memory"

# By the budget's share of the size, then by reader.
Sweep = dict[float, dict[str, list[Reading]]]


def _sweep(weights: Weights, rounds: int) -> Sweep:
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
        for share in SHARES:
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


def _check_targets(weights: Weights, sweep: Sweep) -> None:
    def against(share: float, peer: str) -> float:
        return speedup(seconds(sweep[share][CAPSULE]), seconds(sweep[share][peer]))

    if any(reading.disk_bytes for reading in sweep[FITS][CAPSULE]):
        raise SystemExit(f"memx read from the disk although {weights.name} fits")
    # Resident memory differs in speed, by where a virtual machine's host has put it.
    speeds = _speeds(weights, sweep)
    fastest = max(*speeds[FITS].values(), speeds[MOST][PLAIN])
    name = weights.name
    at_least(f"{name}, 110%: to {PLAIN}", against(FITS, PLAIN), 0.97)
    at_least(f"{name}, 80%: to the fastest resident", speeds[MOST][CAPSULE] / fastest, 0.55)
    at_least(f"{name}, 80%: to {BEST}", against(MOST, BEST), 1)
    at_least(f"{name}, 12.5%: to {DIRECT}", against(EIGHTH, DIRECT), 1.25)
    at_least(f"{name}, 12.5%: to {COLD}", against(EIGHTH, COLD), 2)


def run(all_weights: list[Weights], rounds: int) -> None:
    for weights in all_weights:
        sweep = _sweep(weights, rounds)
        speeds = _speeds(weights, sweep)
        rows = ([f"{s * 100:g}%", *map(figure, each.values())] for s, each in speeds.items())
        show([f"{weights.name} ({weights.size // MIB} MiB), GB/s", *speeds[FITS]], rows)
        _check_targets(weights, sweep)
