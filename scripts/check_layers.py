"""Checks that includes only point down the layers. Usage: check_layers.py ROOT"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PAGER_FOLDERS = ["backend", "policy", "table", "memory", "transfer", "reclaim", "serve"]
# Lowest first. Tests, benchmarks and examples stand above them all.
LAYERS = ["core", "capsule", *(f"uffd/{name}" for name in PAGER_FOLDERS), "uffd"]
LAYERS += ["guard", "gpu", "lib", "python", "tools"]
# Lower, and still out of bounds: a policy makes no system call and reads no clock.
BARRED = {"uffd/policy": ("core/clock.h", "core/host/", "core/io/", "core/sys/", "uffd/backend/")}
# A header that knows every part is for the few files that put them together.
RESERVED = {"uffd/wiring.h": ("uffd/pager.cpp", "uffd/pager_fork.cpp", "uffd/wiring.cpp")}
SUFFIXES = {".c", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: str) -> str:
    """Each folder of the pager is a layer, so that a new one has to be given its place."""
    parts = Path(path).parts
    return "/".join(parts[: 2 if parts[0] == "uffd" and len(parts) > 2 else 1])


def resolve(header: str, source: Path, root: Path) -> str | None:
    """Where in the root the compiler finds the header, or None if it is not ours."""
    for base in (source.parent, root, root / "lib" / "include"):
        if (base / header).is_file():
            return os.path.relpath(base / header, root)
    return None


def may_include(source: str, header: str) -> bool:
    layer = layer_of(source)
    return (
        layer_of(header) in LAYERS[: LAYERS.index(layer) + 1]
        and not header.startswith(BARRED.get(layer, ()))
        and source in RESERVED.get(header, (source,))
    )


def violations(root: Path) -> Iterator[str]:
    for source in sorted(
        path for top in LAYERS if "/" not in top for path in (root / top).rglob("*")
    ):
        if source.suffix not in SUFFIXES:
            continue
        name = str(source.relative_to(root))
        layer = layer_of(name)
        if layer not in LAYERS:
            yield f"{name}: {layer}/ has no place among the layers"
            continue
        for number, line in enumerate(source.read_text("utf-8").splitlines(), 1):
            include = INCLUDE.match(line)
            header = resolve(include[1], source, root) if include else None
            if header is not None and not may_include(name, header):
                yield f"{name}:{number}: {layer}/ may not include {header}"


def main() -> int:
    found = list(violations(Path(sys.argv[1])))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
