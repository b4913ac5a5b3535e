"""How soon memx is back at full speed after a squeeze, or a switch of models."""

import shutil
import statistics
from collections.abc import Callable
from pathlib import Path

from disk import drop_from_page_cache
from tables import at_least, show
from worker import Worker

from side_by_side.race import digests_of
from side_by_side.readers import Memx
from side_by_side.weights import Weights

SHOWN = 5
SETTLING = 3


def _recovery(reader: Worker, disturb: Callable[[], None], rounds: int) -> list[float]:
    """The speed of each of the first passes, as a share of the speed before."""
    shares = []
    for _ in range(rounds):
        before = [reader.call("read_once") for _ in range(SETTLING + SHOWN)][SETTLING:]
        disturb()
        after = [reader.call("read_once") for _ in range(SHOWN)]
        if len({each.total for each in before + after}) != 1:
            raise SystemExit("memx read different bytes in two passes")
        full = statistics.median(each.seconds for each in before)
        shares.append([full / each.seconds for each in after])
    return [statistics.median(column) for column in zip(*shares, strict=True)]


def _measure(weights: Weights, share: float, rounds: int) -> dict[str, list[float]]:
    # A copy, since two models of one file would share their pages.
    other = Path(shutil.copy(weights.capsule, weights.capsule.with_suffix(".other")))
    drop_from_page_cache(other)
    reader = Worker("memx", lambda: Memx(weights.capsule, other))
    budget = int(share * weights.size)
    reader.call("set_budget", budget)

    def squeeze() -> None:
        reader.call("set_budget", weights.size // 8)
        for _ in range(3):
            reader.call("read_once")
        reader.call("set_budget", budget)

    def switch() -> None:
        reader.call("switch_to_next")

    results = {
        f"At {share:.0%}, after a squeeze to an eighth": _recovery(reader, squeeze, rounds),
        f"At {share:.0%}, after a switch of models": _recovery(reader, switch, rounds),
    }
    if reader.call("digests") != digests_of(weights):
        raise SystemExit("memx and the source have different bytes")
    reader.stop()
    return results


def run(weights: Weights, rounds: int) -> None:
    results = _measure(weights, 1.1, rounds) | _measure(weights, 0.8, rounds)
    for what, shares in results.items():
        at_least(f"{what}: the pass after the third", shares[3], 0.9)
    header = ["Share of full speed", *(f"Pass {number + 1}" for number in range(SHOWN))]
    rows = ([what, *(f"{each:.2f}" for each in shares)] for what, shares in results.items())
    show(header, rows)
