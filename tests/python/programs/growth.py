"""The process's memory by the kernel's count, for the programs here."""

import json
import re
from pathlib import Path

MIB = 1 << 20


def _number(file, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self", file).read_text())[1])


class Growth:
    """From when it is made. Run a tiny model first, or the libraries' code counts too."""

    def __init__(self):
        Path("/proc/self/clear_refs").write_text("5")
        self._start = _number("status", "VmRSS")
        self._read, self._written = _number("io", "read_bytes"), _number("io", "write_bytes")

    def figures(self):
        """In MiB."""
        return {
            "peak": (_number("status", "VmHWM") - self._start) / 1024,
            "now": (_number("status", "VmRSS") - self._start) / 1024,
            "read": (_number("io", "read_bytes") - self._read) / MIB,
            "written": (_number("io", "write_bytes") - self._written) / MIB,
        }


def report(**figures):
    print(json.dumps(figures))
