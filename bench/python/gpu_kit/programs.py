"""The checks that the kit's own programs make."""

import os
import platform
import subprocess
from pathlib import Path

import memx
from gpu_kit.outcome import Outcome, Setup, row

_TARGET_MISSED = 3


def run(program: str, *arguments: object, check: bool = True, quiet: bool = False) -> int:
    command = [str(Path(memx.__file__).with_name(program)), *map(str, arguments)]
    output = subprocess.DEVNULL if quiet else None
    return subprocess.run(command, check=check, stdout=output).returncode


def describe_machine(setup: Setup) -> None:
    row("system", f"{platform.platform()}, {len(os.sched_getaffinity(0))} cores")
    row("Python", platform.python_version())
    row("memx", memx.__version__)
    for package in ("torch", "transformers", "accelerate"):
        row(package, __import__(package).__version__)
    # What it finds wanting is for the reader, and the other checks show whether it matters.
    run("memx-capsule", "doctor", check=False)


def check_bytes_and_bus(setup: Setup) -> Outcome:
    size = "8MiB" if setup.small else "2GiB"
    status = run("memx-gpu-check", "--dir", setup.folder, "--size", size, check=False)
    return {0: Outcome.PASSED, _TARGET_MISSED: Outcome.MISSED}.get(status, Outcome.FAILED)


def scale_on_the_cpu(setup: Setup) -> None:
    run("memx-scaling", setup.folder / "dense.memx", "--seconds", 3 if setup.small else 60)
