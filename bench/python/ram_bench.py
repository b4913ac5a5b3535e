"""memx.ram beside PyTorch's allocator. Usage: ./dev bench ram

Every measurement has a process of its own, since an allocator's history changes its behaviour.
"""

import ctypes
import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tables import at_least, at_most, figure, mebibytes, show

MIB = 2**20
# glibc maps blocks of over 32 MiB afresh every time, and reuses smaller ones where it can.
LOOPS = {"large": (40, 64, 96), "mixed": (2, 8, 24, 64), "medium": (1, 4, 16)}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def churn(allocator: str) -> dict[str, float]:
    """Replaces random tensors of 16 KiB to 32 MiB, then drops three quarters of them."""
    import torch

    from memx import ram

    generator = random.Random(1)
    start = resident_bytes()
    tensors = [torch.empty(0)] * 200
    for _ in range(1200):
        size = int(2 ** generator.uniform(14, 25))
        tensors[generator.randrange(len(tensors))] = torch.ones(size // 4)
    del tensors[50:]
    if allocator == "memx":
        ram.release()
    elif allocator == "torch with malloc_trim":
        ctypes.CDLL(None).malloc_trim(0)
    return {"start": start, "live": sum(t.nbytes for t in tensors), "rss": resident_bytes()}


def loop(sizes: tuple[int, ...]) -> dict[str, float]:
    """Allocates and fills one tensor of each size, frees them all, and starts again."""
    import torch

    times = []
    for _ in range(20):
        start = time.perf_counter()
        tensors = [torch.ones(size * MIB // 4) for size in sizes]
        del tensors
        times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times[4:])}


def measure_here(case: str, allocator: str) -> dict[str, float]:
    import torch

    from memx import ram

    if allocator in ("memx", "managed"):
        ram.install(managed=allocator == "managed")
    # OpenMP's threads can end up spinning on one core, and then cost milliseconds an operation.
    torch.set_num_threads(1)
    # Pages PyTorch's code in.
    torch.ones(100_000)
    return churn(allocator) if case == "churn" else loop(LOOPS[case])


def measure(case: str, allocator: str) -> dict[str, float]:
    command = [sys.executable, __file__, "--child", case, allocator]
    result: dict[str, float] = json.loads(subprocess.check_output(command))
    return result


def report_loops() -> None:
    rows = []
    for case, sizes in LOOPS.items():
        times = [measure(case, allocator)["seconds"] for allocator in ("torch", "memx", "managed")]
        at_least(f"the {case} loop: to PyTorch's allocator", times[0] / times[1], 2)
        cells = (f"{figure(each * 1000)} ms" for each in times)
        rows.append([f"{', '.join(map(str, sizes))} MiB", *cells])
    show(["Allocate, fill and free tensors of", "PyTorch", "`memx.ram`", "Managed"], rows)


def report_churn() -> None:
    rows = []
    for allocator in ("torch", "torch with malloc_trim", "memx"):
        result = measure("churn", allocator)
        needed = result["live"] + result["start"]
        rows.append([allocator, mebibytes(result["rss"]), mebibytes(needed)])
        if allocator == "memx":
            at_most("after churn: resident to needed", result["rss"] / needed, 1.05)
    show(["After 1,200 replacements", "Resident", "Live tensors and the starting size"], rows)


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--child"]:
        print(json.dumps(measure_here(*arguments[1:])))
    else:
        report_loops()
        report_churn()


if __name__ == "__main__":
    main(sys.argv[1:])
