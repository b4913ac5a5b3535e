"""The process's memory, by the kernel's count."""

import re
from pathlib import Path


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 if found else 0


class Growth:
    """From when it is made."""

    def __init__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")
        self._start, self._files = _status("VmRSS"), _status("RssFile")

    def peak(self) -> int:
        """Run a small model first, or the libraries' code counts too."""
        return _status("VmHWM") - self._start

    def peak_without_code(self) -> int:
        """Less the files that are mapped now, for a process whose model is not among those."""
        return self.peak() - (_status("RssFile") - self._files)
