"""The C++ benchmarks that a user decides by, as tables. `./dev bench cpp` runs all of them."""

import json
import subprocess
from pathlib import Path
from typing import Any

from tables import at_least, at_most, show

PROGRAMS = Path(__file__).parents[2] / "build/dev/bench"
SPEEDS = {
    "in_container/budget_80_percent": "A default container, at 80%: against the fast paths",
    "in_container/an_eighth": "A default container, at 12.5%: against the fast paths",
    "in_container/without_moves_80_percent": "gVisor's paths, at 80%: against the fast paths",
    "in_container/without_moves_an_eighth": "gVisor's paths, at 12.5%: against the fast paths",
    "fill_vs_fresh_memory/as_mmap_gives_it": "Filling writable memory: against fresh memory",
    "fill_vs_fresh_memory/huge_pages": "Filling writable memory: against fresh huge pages",
    "hot_range_vs_plain_memory/unflagged": "Using resident writable memory: against plain memory",
    "one_byte_write/to_a_file": "A `write` of one byte of ordinary memory: against no guard",
}
PEAKS = {
    "peak_of_a_model_at_an_eighth": "Five passes over a model of 768 MiB",
    "peak_of_writing_four_budgets": "Writing and reading back 1 GiB that does not compress",
}


def measure() -> dict[str, Any]:
    names = [*SPEEDS, *PEAKS]
    results = {}
    for program in ("memx-bench", "memx-guard-bench"):
        options = [f"--benchmark_filter=^({'|'.join(names)})/", "--benchmark_format=json"]
        for each in json.loads(subprocess.check_output([PROGRAMS / program, *options]))[
            "benchmarks"
        ]:
            results[each["name"].split("/iterations")[0]] = each
    return results


def main() -> None:
    results = measure()
    for name in SPEEDS:
        if target := results[name].get("target"):
            at_least(name, results[name]["ratio"], target)
    show(["Work", "Speed"], ([what, f"{results[n]['ratio']:.2f}"] for n, what in SPEEDS.items()))
    rows = []
    for name, what in PEAKS.items():
        budget, peak, allowed = (results[name][f"{k}_MiB"] for k in ("budget", "peak", "allowed"))
        at_most(f"{name}, in MiB", peak, allowed)
        rows.append([what, f"{budget:.0f} MiB", f"{peak:.0f} MiB"])
    show(["Work", "Budget", "Peak of the whole process"], rows)


if __name__ == "__main__":
    main()
