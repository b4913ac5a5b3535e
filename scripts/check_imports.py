"""Checks that the package's imports point down, in no circle. Usage: check_imports.py ROOT"""

import ast
import graphlib
import sys
from collections.abc import Iterator
from pathlib import Path

# Lowest first. The modules that are not listed put these together.
LAYERS = ["_native", "_patches", "_memory", "_torch", "_hf", "cuda", "vbar", "_cuda", "runtime"]
# They work without PyTorch.
BARRED = {"_native": "torch", "_patches": "torch", "_memory": "torch"}


def rank_of(module: str) -> int:
    layer = f"{module}.".split(".")[1]
    return LAYERS.index(layer) if layer in LAYERS else len(LAYERS)


def imports_in(node: ast.AST, modules: set[str]) -> Iterator[str]:
    """Those inside functions too, but not those that only a type checker follows."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in modules else str(node.module) for name in names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child, modules)


def violations(root: Path) -> Iterator[str]:
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sorted((root / "memx").rglob("*.py"))
    }
    graph = {
        module: set(imports_in(ast.parse(path.read_bytes()), set(paths)))
        for module, path in paths.items()
    }
    for module, imported in graph.items():
        barred = BARRED.get(f"{module}.".split(".")[1])
        for name in sorted(imported):
            is_above = name in paths and rank_of(name) > rank_of(module)
            if is_above or name.partition(".")[0] == barred:
                yield f"{module} may not import {name}"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"these import each other: {', '.join(error.args[1][1:])}"


def main() -> int:
    found = list(violations(Path(sys.argv[1])))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
