"""Decides whether a skipped test is one that expected_skips.txt allows here."""

import functools
import json
import os
import re
import resource
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

LIST = Path(__file__).with_name("expected_skips.txt")


@dataclass(frozen=True)
class Skip:
    #: The build folder.
    folder: Path
    in_container: bool
    #: SUITE:CLASS.CASE, or SUITE if the whole program skipped.
    test: str
    reason: str


def sanitizers_of(skip: Skip) -> list[str]:
    options = skip.folder / "meson-info/intro-buildoptions.json"
    for option in json.loads(options.read_text("utf-8")) if options.is_file() else []:
        if option["name"] == "b_sanitize":
            return re.findall("address|thread|undefined", str(option["value"]))
    return []


@functools.cache
def hub_serves(model: str) -> bool:
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    address = f"{hub}/{model}/resolve/main/model.safetensors"
    command = ["curl", "--fail", "--head", "--location", "--max-time", "30", address]
    return subprocess.run(command, capture_output=True).returncode == 0


def lacks_hub(skip: Skip) -> bool:
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes"):
        return True
    model = re.search(r"cannot download (\S+):", skip.reason)
    return model is not None and not hub_serves(model[1])


def lacks_pressure_triggers(_: Skip) -> bool:
    try:
        with open("/proc/pressure/memory", "r+b", buffering=0) as file:
            file.write(b"some 200000 2000000\0")
    except OSError:
        return True
    return False


def lacks_core_files(_: Skip) -> bool:
    limited = resource.getrlimit(resource.RLIMIT_CORE)[1] != resource.RLIM_INFINITY
    return limited or not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core")


CONDITIONS: dict[str, Callable[[Skip], bool]] = {
    "always": lambda _: True,
    "container": lambda skip: skip.in_container,
    "sanitizer": lambda skip: bool(sanitizers_of(skip)),
    "tsan": lambda skip: "thread" in sanitizers_of(skip),
    "not-root": lambda skip: skip.in_container or os.geteuid() != 0,
    "one-core": lambda _: len(os.sched_getaffinity(0)) < 2,
    "no-cores": lacks_core_files,
    "no-psi": lacks_pressure_triggers,
    "gpu": lambda _: Path("/dev/nvidiactl").exists(),
    "no-nvcc": lambda _: not (shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")),
    "no-hub": lacks_hub,
    "no-client": lambda _: not os.environ.get("MEMX_OUTSIDE_CLIENT"),
}


@dataclass(frozen=True)
class Rule:
    holds: Callable[[Skip], bool]
    tests: list[str]
    reason: str

    def allows(self, skip: Skip) -> bool:
        named = any(fnmatchcase(skip.test, pattern) for pattern in self.tests)
        return named and self.reason in skip.reason and self.holds(skip)


def read_rules() -> list[Rule]:
    rules = []
    for line in LIST.read_text("utf-8").splitlines():
        if line.strip() and not line.startswith("#"):
            condition, tests, reason = map(str.strip, line.split("|"))
            rules.append(Rule(CONDITIONS[condition], tests.split(), reason))
    return rules


def unexpected(skips: list[Skip]) -> list[Skip]:
    rules = read_rules()
    return [skip for skip in skips if not any(rule.allows(skip) for rule in rules)]
