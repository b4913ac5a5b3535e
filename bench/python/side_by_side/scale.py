"""A model ten times as large: the speed per byte, and the share of bookkeeping."""

import functools

from tables import at_least, at_most, figure, show, speed, speedup

from side_by_side.passes import CAPSULE, DIRECT, EIGHTH, MOST
from side_by_side.race import Race, by_reader, digests_of, seconds
from side_by_side.readers import DirectReads, Memx
from side_by_side.weights import Weights


def _race(weights: Weights) -> Race:
    return Race(
        {
            CAPSULE: functools.partial(Memx, weights.capsule),
            DIRECT: functools.partial(DirectReads, weights),
        }
    )


def run(small: Weights, large: Weights, rounds: int) -> None:
    rows = []
    expected = {weights: digests_of(weights) for weights in (small, large)}
    with _race(small) as first, _race(large) as second:
        races = {small: first, large: second}
        for share in (MOST, EIGHTH):
            for weights, race in races.items():
                race.passes(int(share * weights.size), 1)
            turns = [[race.round("read") for race in races.values()] for _ in range(rounds)]
            per_byte, bookkeeping = [], []
            for (weights, race), own in zip(races.items(), zip(*turns, strict=True), strict=True):
                readings = by_reader(list(own))
                race.check_every_byte(expected[weights])
                race.workers[CAPSULE].call("check_memory")
                per_byte.append([each / weights.size for each in seconds(readings[CAPSULE])])
                tables = race.workers[CAPSULE].call("stats").bookkeeping_bytes
                bookkeeping.append(tables / weights.size)
                speeds = (figure(speed(weights.size, seconds(each))) for each in readings.values())
                rows.append([weights.name, f"{share * 100:g}%", *speeds, f"{bookkeeping[-1]:.3%}"])
            what = f"At {share * 100:g}%, large to small"
            at_least(f"{what}: speed", speedup(per_byte[1], per_byte[0]), 0.95)
            at_most(f"{what}: share of bookkeeping", bookkeeping[1] / bookkeeping[0], 1.05)
    header = ["Model", "Budget", "memx, GB/s", "Direct reads, GB/s", "Bookkeeping"]
    show(header, rows)
