"""Checks that includes only point down the layers. Usage: check_layers.py ROOT"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Lowest first. Tests, benchmarks and examples stand above them all.
LAYERS = ["core", "capsule", "uffd", "guard", "gpu", "lib", "python", "tools"]
SUFFIXES = {".c", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(header: str, source: Path, root: Path) -> str | None:
    """The top folder in which the compiler finds the header, or None if it is not ours."""
    for base in (source.parent, root, root / "lib" / "include"):
        if (base / header).is_file():
            return Path(os.path.relpath(base / header, root)).parts[0]
    return None


def violations(root: Path) -> Iterator[str]:
    for height, layer in enumerate(LAYERS):
        allowed = [None, *LAYERS[: height + 1]]
        for source in sorted((root / layer).rglob("*")):
            if source.suffix not in SUFFIXES:
                continue
            for number, line in enumerate(source.read_text("utf-8").splitlines(), 1):
                include = INCLUDE.match(line)
                if include and (folder := folder_of(include[1], source, root)) not in allowed:
                    place = f"{source.relative_to(root)}:{number}"
                    yield f"{place}: {layer}/ may not include {include[1]}, from {folder}/"


def main() -> int:
    found = list(violations(Path(sys.argv[1])))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
