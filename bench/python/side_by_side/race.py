"""Readers taking turns, with their bytes checked against one another's."""

import random
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any

from worker import Worker

from side_by_side.readers import Reader, Reading

# memx learns the order in two passes, and chooses its pool in a few more.
SETTLING_PASSES = 5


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

    def check_every_byte(self) -> None:
        self._agree({name: worker.call("digests") for name, worker in self.workers.items()})

    def round(self, method: str, *arguments: Any) -> dict[str, Reading]:
        # In a new order each time, since a reader inherits the state of the one before it.
        order = self._chance.sample(list(self.workers), len(self.workers))
        unordered = {name: self.workers[name].call(method, *arguments) for name in order}
        readings = {name: unordered[name] for name in self.workers}
        self._agree({name: reading.total for name, reading in readings.items()})
        return readings

    def passes(self, budget: int, rounds: int) -> dict[str, list[Reading]]:
        self.set_budget(budget)
        for name, worker in self.workers.items():
            for _ in range(SETTLING_PASSES if name.startswith("memx") else 1):
                worker.call("read")
        return by_reader([self.round("read") for _ in range(rounds)])

    @staticmethod
    def _agree(answers: dict[str, Any]) -> None:
        (first, expected), *others = (item for item in answers.items() if item[1] is not None)
        for name, answer in others:
            if answer != expected:
                raise SystemExit(f"{name} and {first} read different bytes")


def by_reader(rounds: list[dict[str, Reading]]) -> dict[str, list[Reading]]:
    return {name: [each[name] for each in rounds] for name in rounds[0]}


def seconds(readings: list[Reading]) -> list[float]:
    return [reading.seconds for reading in readings]
