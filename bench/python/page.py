"""Measures all the figures of docs/performance.md, and rewrites its tables and its chart.

The README's table is a copy of the first. Targets are reported on standard error.
"""

import argparse
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE, README = ROOT / "docs/performance.md", ROOT / "README.md"
# The arguments of ./dev bench, whose output stands between the part's two comments.
PARTS = {
    "pytorch": "python --case fits 80 70 50 25 10 --chart docs/speed.svg",
    "batches": "python --case batch-8-80 batch-64-80 prompt-80 first-token --source capsule",
    "mixture": "mixture",
    "conversations": "conversations",
    "workers": "workers --case memory memory-50 second",
    "llama": "llama",
    "ggml": "ggml",
    "passes": "peers --part passes --data smollm2",
    "codecs": "peers --part codecs",
    "costs": "costs",
    "ram": "ram",
}
PACKAGES = ["torch", "transformers", "accelerate", "memopro", "zipnn", "blosc2", "zstandard", "lz4"]


def describe_machine() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = facts.get("flags", "").split()
    vectors = next((name for name in ("avx512_bf16", "avx512f", "avx2") if name in flags), "")
    processor = facts.get("model name", platform.machine())
    if vectors:
        processor += f" (family {facts['cpu family']}, with {vectors.upper()})"
    kind = " in a virtual machine" if "hypervisor" in flags else ""
    kernel = ".".join(platform.release().split(".")[:2])
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    return (
        f"The machine is {len(os.sched_getaffinity(0))} cores of {processor}{kind}, "
        f"under Linux {kernel}.\nThe packages are {versions}.\n\n"
    )


def _split(page: Path, part: str) -> tuple[str, str, str]:
    """The text before the part, in it and after it."""
    opening, closing = f"<!-- {part} -->\n", f"<!-- /{part} -->"
    before, rest = page.read_text().split(opening)
    inside, after = rest.split(closing)
    return before + opening, inside, closing + after


def rewrite(page: Path, part: str, text: str) -> None:
    before, _, after = _split(page, part)
    page.write_text(before + text + after)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, help="only on the page's machine")
    chosen, machine = parser.parse_args().part, describe_machine()
    if not chosen:
        # So that a run which ends early leaves no figure of another machine.
        for part in PARTS:
            rewrite(PAGE, part, "")
        rewrite(README, "pytorch", "")
        (ROOT / "docs/speed.svg").unlink(missing_ok=True)
        rewrite(PAGE, "machine", machine)
    elif _split(PAGE, "machine")[1] != machine:
        sys.exit(f"the other parts are from another machine, so run all of them.\n{machine}")
    for part in chosen or PARTS:
        command = ["./dev", "bench", *PARTS[part].split()]
        text = subprocess.check_output(command, cwd=ROOT, text=True)
        print(text, flush=True)
        rewrite(PAGE, part, text)
        if part == "pytorch":
            table = next(each for each in text.split("\n\n") if each.startswith("|"))
            rewrite(README, part, f"{table}\n\n")


if __name__ == "__main__":
    main()
