"""Console scripts for the programs that the package carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(program: str) -> NoReturn:
    # Python ignores these signals, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name(program), [program, *sys.argv[1:]])


def capsule() -> NoReturn:
    _become("memx-capsule")


def gpu_check() -> NoReturn:
    _become("memx-gpu-check")


def run() -> NoReturn:
    _become("memx-run")


def top() -> NoReturn:
    _become("memx-top")
