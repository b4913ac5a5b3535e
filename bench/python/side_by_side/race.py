"""Readers taking turns, with their bytes checked against one another's."""

import random
import time
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import Any

from disk import drop_from_page_cache
from worker import Worker

from side_by_side.readers import Mapped, Reader, Reading
from side_by_side.weights import Weights

# memx learns the order in two passes, and chooses its pool in a few more. A read is two passes.
SETTLING_READS = 3
# In seconds.
READ_AHEAD_ENDS = 0.02


class Race:
    def __init__(self, readers: Mapping[str, Callable[[], Reader]]) -> None:
        self._chance = random.Random(1)
        self.workers = {name: Worker(name, make) for name, make in readers.items()}
        # Nobody is timed while another is still starting.
        for worker in self.workers.values():
            worker.wait_until_ready()

    def __enter__(self) -> "Race":
        return self

    def __exit__(self, kind: Any, error: Any, traceback: TracebackType | None) -> None:
        if error is None:
            for worker in self.workers.values():
                worker.stop()

    def set_budget(self, budget: int) -> None:
        for worker in self.workers.values():
            worker.call("set_budget", budget)

    def check_every_byte(self, expected: Any, names: Iterable[str] = ()) -> None:
        """`expected` is from digests_of(). Without names, all readers are checked."""
        digests = {name: self.workers[name].call("digests") for name in names or self.workers}
        self._agree({"the source": expected, **digests})

    def round(self, method: str, *arguments: Any) -> dict[str, Reading]:
        # In a new order each time, since a reader inherits the state of the one before it.
        order = self._chance.sample(list(self.workers), len(self.workers))
        unordered = {}
        for name in order:
            unordered[name] = self.workers[name].call(method, *arguments)
            time.sleep(READ_AHEAD_ENDS)
        readings = {name: unordered[name] for name in self.workers}
        self._agree({name: reading.total for name, reading in readings.items()})
        return readings

    def passes(self, budget: int, rounds: int) -> dict[str, list[Reading]]:
        self.set_budget(budget)
        for name, worker in self.workers.items():
            for _ in range(SETTLING_READS if name.startswith("memx") else 1):
                worker.call("read")
        return by_reader([self.round("read") for _ in range(rounds)])

    @staticmethod
    def _agree(answers: dict[str, Any]) -> None:
        (first, expected), *others = (item for item in answers.items() if item[1] is not None)
        for name, answer in others:
            if answer != expected:
                raise SystemExit(f"{name} and {first} read different bytes")


def digests_of(weights: Weights) -> Any:
    source = Worker("the source", lambda: Mapped(weights.source))
    digests = source.call("digests")
    source.stop()
    drop_from_page_cache(weights.source)
    return digests


def by_reader(rounds: list[dict[str, Reading]]) -> dict[str, list[Reading]]:
    return {name: [each[name] for each in rounds] for name in rounds[0]}


def seconds(readings: list[Reading]) -> list[float]:
    return [reading.seconds for reading in readings]
