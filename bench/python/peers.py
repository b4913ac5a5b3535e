"""memx beside ZipNN, blosc2, zstd, lz4, mmap, accelerate and direct reads, on real weights."""

import argparse
import functools
import logging
from collections.abc import Callable
from pathlib import Path

import transformers
from disk import scratch_folder
from side_by_side import changes, compression, experts, passes, scale, weights

PARTS = ["codecs", "passes", "experts", "changes", "scale"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--part", nargs="+", choices=PARTS, default=PARTS, help="scale needs 15 GiB of /var/tmp")
    add("--rounds", type=int, default=7, help="timed rounds, after those that warm up")
    add(
        "--data",
        nargs="+",
        choices=weights.REAL,
        default=weights.REAL,
        help="for codecs and passes",
    )
    return parser.parse_args()


def parts_in(folder: Path, keys: list[str], rounds: int) -> dict[str, Callable[[], None]]:
    real = functools.cache(lambda: [weights.real(key, folder) for key in keys])
    repeated = functools.cache(lambda gibibytes: weights.repeated(gibibytes, folder))
    return {
        "codecs": lambda: compression.run(real(), rounds),
        "passes": lambda: passes.run(real(), rounds),
        "experts": lambda: experts.run(repeated(0.8), rounds),
        "changes": lambda: changes.run(repeated(0.8), rounds),
        "scale": lambda: scale.run(repeated(0.8), repeated(8), rounds),
    }


def main() -> None:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.disable(logging.WARNING)
    with scratch_folder() as scratch:
        parts = parts_in(Path(scratch), arguments.data, arguments.rounds)
        for name in arguments.part:
            parts[name]()


if __name__ == "__main__":
    main()
