"""Runs clang-tidy on the files, except on those that it has found clean before.

A clean result is remembered as an empty file, named by a digest of all that could change it.
"""

import argparse
import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Compilation:
    folder: Path
    #: The compiler and its arguments, less those that name outputs.
    words: list[str]


def without_outputs(command: str) -> Iterator[str]:
    words = iter(shlex.split(command))
    for word in words:
        if word in ("-o", "-MF", "-MQ", "-MT"):
            next(words)
        elif word not in ("-c", "-MD") and Path(word).name != "ccache":
            yield word


def read_compilations(build: Path) -> dict[Path, list[Compilation]]:
    """A source may be compiled several times, and clang-tidy then checks it each way."""
    found: dict[Path, list[Compilation]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text("utf-8")):
        folder = Path(entry["directory"])
        compilation = Compilation(folder, list(without_outputs(entry["command"])))
        found.setdefault((folder / entry["file"]).resolve(), []).append(compilation)
    return found


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Tidy:
    def __init__(self, llvm: str, build: Path, cache: Path) -> None:
        program = shutil.which(f"clang-tidy-{llvm}")
        if program is None:
            sys.exit(f"clang-tidy-{llvm} is not installed")
        # The build's flags are GCC's, which knows nothing of the rules in core/mutex.h.
        self.command = [program, "--quiet", "--extra-arg=-Wthread-safety", "-p", str(build)]
        self.clang = f"clang-{llvm}"
        self.cache = cache
        self.compilations = read_compilations(build)
        version = subprocess.check_output([program, "--version"], text=True)
        version = re.sub("Host CPU.*", "", version)
        self.identity = [version, digest_of(Path(program)), digest_of(Path(__file__))]

    def inputs_of(self, compilation: Compilation) -> list[Path] | None:
        """Asked anew each time, since a new header can hide an old one or answer __has_include."""
        compiler, *arguments = compilation.words
        mode = "--driver-mode=g++" if "++" in compiler else "--driver-mode=gcc"
        # clang-tidy defines this macro.
        command = [self.clang, mode, *arguments, "-D__clang_analyzer__", "-w", "-M", "-MT", "all"]
        done = subprocess.run(command, cwd=compilation.folder, capture_output=True, text=True)
        names = re.findall(r"(?:\\.|[^\s\\])+", done.stdout)[1:]
        paths = [compilation.folder / re.sub(r"\\(.)", r"\1", name) for name in names]
        return paths if done.returncode == 0 and paths and all(map(Path.is_file, paths)) else None

    def key_of(self, source: Path) -> str | None:
        """None if not all that the result depends on is known."""
        if source.resolve() not in self.compilations:
            return None
        facts = list(self.identity)
        for compilation in self.compilations[source.resolve()]:
            inputs = self.inputs_of(compilation)
            if inputs is None:
                return None
            # Some checks take their options from the folder of the header that they look at.
            homes = {Path(os.path.normpath(path.parent)) for path in inputs}
            folders = {folder for home in homes for folder in (home, *home.parents)}
            settings = sorted(filter(Path.is_file, (each / ".clang-tidy" for each in folders)))
            if any(b"ExtraArgs" in path.read_bytes() for path in settings):
                return None
            facts += compilation.words
            facts += [f"{path} {digest_of(path)}" for path in inputs + settings]
        portable = "\0".join(facts).replace(f"{Path.cwd()}/", "./")
        return hashlib.sha256(os.fsencode(portable)).hexdigest()

    def check(self, source: Path) -> tuple[str, str]:
        """Returns "remembered", "clean" or "failed", and the findings."""
        key = self.key_of(source)
        if key is not None and (self.cache / key).exists():
            (self.cache / key).touch()
            return "remembered", ""
        done = subprocess.run([*self.command, source], capture_output=True, text=True)
        if done.returncode != 0:
            return "failed", done.stdout + done.stderr
        # If a file was edited meanwhile, nobody knows which version was checked.
        if key is not None and not done.stdout and key == self.key_of(source):
            (self.cache / key).touch()
        return "clean", done.stdout


def prune(cache: Path, keep: int) -> None:
    # Another checkout may be pruning too.
    with contextlib.suppress(FileNotFoundError):
        newest_first = sorted(cache.iterdir(), key=lambda entry: -entry.stat().st_mtime_ns)
        for entry in newest_first[keep:]:
            entry.unlink()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llvm", required=True, help="the major version")
    parser.add_argument("--build", required=True, type=Path, help="has compile_commands.json")
    parser.add_argument("--cache", required=True, type=Path)
    parser.add_argument("--keep", type=int, default=10_000, help="how many results to remember")
    parser.add_argument("sources", nargs="+", type=Path)
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    tidy = Tidy(options.llvm, options.build, options.cache)
    counts = dict.fromkeys(["remembered", "clean", "failed"], 0)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for outcome, findings in pool.map(tidy.check, options.sources):
            counts[outcome] += 1
            print(findings, end="", flush=True)
    prune(options.cache, options.keep)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
