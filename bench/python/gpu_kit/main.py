"""Checks memx's GPU module on generated models, measures it, and writes one report.

Exits with 1 if a check failed, and with 3 if only a speed target was missed.
"""

import argparse
import tempfile
import time
from pathlib import Path

from gpu_kit.outcome import Outcome, Setup
from gpu_kit.worker import Worker

# For each check, its function and the seconds after which it is taken to hang.
CHECKS = {
    "machine": ("programs:describe_machine", 120),
    "bytes": ("programs:check_bytes_and_bus", 90),
    "models": ("models:generate", 120),
    "dense-logits": ("exactness:dense", 90),
    "experts-logits": ("exactness:experts", 90),
    "sleep": ("exactness:sleep_and_wake", 60),
    "graphs": ("exactness:graphs", 60),
    "dense-speed": ("speed:dense", 90),
    "experts-speed": ("speed:experts", 90),
    # After those, since its reviews of idle memory go on.
    "allocator": ("allocator:changing_sizes", 60),
    "cpu": ("programs:scale_on_the_cpu", 90),
}
WITHOUT_MODELS = {"machine", "bytes"}
# Leaves time to clean up within eight minutes.
ALL_SECONDS = 465


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default=Path("gpu-report.txt"), help="default: %(default)s")
    add("--dir", type=Path, default=Path("/var/tmp"), help="for 10 GiB of models; %(default)s")
    add("--small", action="store_true", help="tiny models, whose speeds mean nothing")
    add("--only", nargs="+", choices=CHECKS, metavar="CHECK", help=f"of: {', '.join(CHECKS)}")
    arguments = parser.parse_args()
    for folder in (arguments.dir, arguments.report.parent):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    chosen = set(arguments.only or CHECKS)
    if chosen - WITHOUT_MODELS:
        chosen.add("models")
    names = [name for name in CHECKS if name in chosen]
    deadline = time.monotonic() + ALL_SECONDS
    outcomes: dict[str, Outcome] = {}
    with (
        arguments.report.open("w") as report,
        tempfile.TemporaryDirectory(prefix="memx-gpu-kit-", dir=arguments.dir) as folder,
        Worker(Setup(Path(folder), arguments.small)) as worker,
    ):

        def write(text: str) -> None:
            for file in (None, report):
                print(text, file=file, flush=True)

        for name in names:
            function, seconds = CHECKS[name]
            start = time.monotonic()
            if outcomes.get("models") is Outcome.FAILED:
                outcomes[name], output = Outcome.FAILED, "Not started: there are no models.\n"
            else:
                outcomes[name], output = worker.call(function, min(seconds, deadline - start))
            write(f"== {name}: {outcomes[name].value} ({time.monotonic() - start:.0f} s)\n{output}")
        for outcome in Outcome:
            if alike := [name for name in names if outcomes[name] is outcome]:
                write(f"{outcome.value}: {', '.join(alike)}")
    print(f"The report is in {arguments.report}.")
    seen = outcomes.values()
    return 1 if Outcome.FAILED in seen else 3 if Outcome.MISSED in seen else 0
