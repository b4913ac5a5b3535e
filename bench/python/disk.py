"""The page cache and the disk, as the benchmarks see them."""

import ctypes
import mmap
import os
import subprocess
import tempfile
import time
from pathlib import Path


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    # Not /tmp, which is often memory.
    return tempfile.TemporaryDirectory(prefix="memx-bench-", dir="/var/tmp")


def drop_from_page_cache(path: Path, start: int = 0) -> None:
    """Of a file, or of all in a folder, from that offset on. Mapped pages stay."""
    for each in [path, *path.rglob("*")]:
        if each.is_file():
            with each.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)


def _transferred(field: str) -> int:
    fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(fields[field])


def bytes_read() -> int:
    """From disks, by this process."""
    return _transferred("read_bytes")


def bytes_written() -> int:
    return _transferred("write_bytes")


def direct_read_rate(path: Path) -> float:
    """In bytes a second, into huge pages, with nothing else to do."""
    buffer = mmap.mmap(-1, 16 << 20, flags=mmap.MAP_PRIVATE)
    buffer.madvise(mmap.MADV_HUGEPAGE)
    buffer.write(bytes(len(buffer)))
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        start = time.perf_counter()
        while file.readinto(buffer) == len(buffer):
            pass
        return file.tell() / (time.perf_counter() - start)


def build_capsule(source: Path, capsule: Path, *options: str) -> Path:
    command = ["memx-capsule", "build", str(source), "-o", str(capsule), *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    drop_from_page_cache(capsule)
    return capsule


def drop_from_mappings(folder: Path, start: int = 0) -> None:
    """Takes its files, from that offset on, out of the page tables, so that they can be dropped."""
    madvise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_text().splitlines():
        if str(folder) in line:
            addresses, _, offset, *_ = line.split()
            first, end = (int(each, 16) for each in addresses.split("-"))
            first += max(start - int(offset, 16), 0)
            if first < end:
                madvise(ctypes.c_void_p(first), ctypes.c_size_t(end - first), mmap.MADV_DONTNEED)
