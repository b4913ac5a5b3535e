"""Random experts of 4 MiB, with a third of the model in memory."""

import random

import safetensors
from tables import at_least, at_most, figure, show, speed, speedup

from side_by_side.native import MIB
from side_by_side.passes import BEST, CAPSULE, PLAIN
from side_by_side.race import Race, by_reader, digests_of, seconds
from side_by_side.readers import Memx, Mmap, PlainMemory
from side_by_side.weights import EXPERT_SIZE, Weights

PICKS = 400
SETTLING_ROUNDS = 5
# The nth most popular expert is picked in proportion to 1 / n ** exponent.
EXPONENTS = {"skewed": 1.0, "uniform": 0.0}


def _measure(weights: Weights, kind: str, rounds: int) -> list[str]:
    chance = random.Random(1)
    with safetensors.safe_open(weights.source, "numpy") as file:
        by_popularity = sorted(file.keys())
    chance.shuffle(by_popularity)
    odds = [(rank + 1) ** -EXPONENTS[kind] for rank in range(len(by_popularity))]
    readers = {
        PLAIN: lambda: PlainMemory(weights),
        BEST: lambda: Mmap(weights, best_case=True, favourites=by_popularity),
        CAPSULE: lambda: Memx(weights.capsule),
    }
    picks = [chance.choices(by_popularity, odds, k=PICKS) for _ in range(SETTLING_ROUNDS + rounds)]
    budget = weights.size // 3
    with Race(readers) as race:
        race.set_budget(budget)
        readings = by_reader([race.round("read_some", names) for names in picks][SETTLING_ROUNDS:])
        race.workers[CAPSULE].call("check_memory")
        race.check_every_byte(digests_of(weights))

    read = {name: sum(each.disk_bytes for each in readings[name]) for name in (CAPSULE, BEST)}
    # What a cache of plain experts would read if it knew the odds and needed no room to work in.
    unpopular = set(by_popularity[budget // EXPERT_SIZE :])
    misses = sum(name in unpopular for names in picks[SETTLING_ROUNDS:] for name in names)
    needed = misses * weights.capsule.stat().st_size / len(by_popularity)
    ratio = speedup(seconds(readings[CAPSULE]), seconds(readings[BEST]))
    at_least(f"{kind}: to {BEST}", ratio, 1)
    at_most(
        f"{kind}: bytes read for an encoded byte needed",
        read[CAPSULE] / needed,
        1.15 if EXPONENTS[kind] else 1.1,
    )
    return [
        kind,
        *(figure(speed(PICKS * EXPERT_SIZE, seconds(readings[name]))) for name in read),
        *(figure(total / rounds / PICKS / MIB) for total in read.values()),
    ]


def run(weights: Weights, rounds: int) -> None:
    rows = [_measure(weights, kind, rounds) for kind in EXPONENTS]
    header = ["Picks", "memx, GB/s", "mmap, GB/s", "memx, MiB read a pick", "mmap, MiB read a pick"]
    show(header, rows)
