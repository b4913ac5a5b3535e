"""Console scripts for the programs that the package carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def capsule() -> NoReturn:
    # Python ignores these signals, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("memx-capsule"), ["memx-capsule", *sys.argv[1:]])
