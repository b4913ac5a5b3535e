"""What a check is given, and how it tells its result. All that it prints goes into the report."""

import dataclasses
import enum
from pathlib import Path


class Outcome(enum.Enum):
    PASSED = "passed"
    MISSED = "missed a target"
    FAILED = "FAILED"


@dataclasses.dataclass(frozen=True)
class Setup:
    folder: Path
    small: bool


class Wrong(Exception):
    pass


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Wrong(otherwise)


def row(title: str, result: str) -> None:
    print(f"{title:<34}{result}", flush=True)


def mib(size: float) -> str:
    return f"{size / 2**20:.0f} MiB"
