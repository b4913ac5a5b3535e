"""memx beside ZipNN, blosc2, zstd, lz4, mmap, accelerate and direct reads, on real weights.

Rewrites the tables of docs/peers.md and the chart docs/speed.svg.
"""

import argparse
import functools
import importlib.metadata
import logging
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path

import transformers
from disk import scratch_folder
from side_by_side import changes, compression, experts, passes, scale, weights

PARTS = ["codecs", "passes", "experts", "changes", "scale"]
PACKAGES = ["zipnn", "blosc2", "zstandard", "lz4", "safetensors", "accelerate"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--part", nargs="+", choices=PARTS, default=PARTS, help="scale needs 15 GiB of /var/tmp")
    add("--rounds", type=int, default=7, help="timed rounds, after those that warm up")
    add("--docs", type=Path, default=Path(__file__).parents[2] / "docs", help="has peers.md")
    return parser.parse_args()


def describe_machine() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = facts.get("flags", "").split()
    vectors = [name for name in ("avx512_vbmi2", "avx2") if name in flags] or [platform.machine()]
    kernel = ".".join(platform.release().split(".")[:2])
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {facts.get('model name', 'an unnamed CPU')} "
        f"({vectors[0].upper()}), Linux {kernel}.\nPeers: {versions}.\n"
    )


def rewrite(page: Path, part: str, text: str) -> None:
    print(text, flush=True)
    opening, closing = f"<!-- {part} -->\n", f"<!-- /{part} -->"
    before, rest = page.read_text().split(opening)
    page.write_text(f"{before}{opening}{text}\n{closing}{rest.split(closing)[1]}")


def parts_in(folder: Path, rounds: int, picture: Path) -> dict[str, Callable[[], str]]:
    real = functools.cache(lambda key: weights.real(key, folder))
    repeated = functools.cache(lambda gibibytes: weights.repeated(gibibytes, folder))
    first, *others = weights.REAL
    return {
        "codecs": lambda: compression.run([real(key) for key in weights.REAL], rounds),
        "passes": lambda: passes.run(
            [real(first), repeated(0.8)], [real(key) for key in others], rounds, picture
        ),
        "experts": lambda: experts.run(repeated(0.8), rounds),
        "changes": lambda: changes.run(repeated(0.8), rounds),
        "scale": lambda: scale.run(repeated(0.8), repeated(8), rounds),
    }


def main() -> None:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.disable(logging.WARNING)
    page = arguments.docs / "peers.md"
    rewrite(page, "machine", describe_machine())
    with scratch_folder() as scratch:
        parts = parts_in(Path(scratch), arguments.rounds, arguments.docs / "speed.svg")
        for name in arguments.part:
            rewrite(page, name, parts[name]())


if __name__ == "__main__":
    main()
