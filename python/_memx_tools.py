"""Console scripts for the programs that the package carries.

They stand outside it, because importing it takes far longer than they take to start.
"""

import os
import signal
import sys
from typing import NoReturn


def _become(program: str) -> NoReturn:
    # Python ignores these signals, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "memx", program), [program, *sys.argv[1:]])


def capsule() -> NoReturn:
    _become("memx-capsule")


def gpu_check() -> NoReturn:
    _become("memx-gpu-check")


def run() -> NoReturn:
    _become("memx-run")


def top() -> NoReturn:
    _become("memx-top")
