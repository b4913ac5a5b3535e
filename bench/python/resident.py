"""The process's memory, by the kernel's count."""

import re
from pathlib import Path


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 if found else 0


class Growth:
    """From when it is made. Run a small model first, or the libraries' code counts too."""

    def __init__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")
        self._start = _status("VmRSS")

    def now(self) -> int:
        return _status("VmRSS") - self._start

    def peak(self) -> int:
        return _status("VmHWM") - self._start
