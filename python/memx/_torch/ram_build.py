"""Builds the allocator's shim against the installed PyTorch, once, and loads it."""

import contextlib
import ctypes
import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from memx._native import library

SOURCE = Path(__file__).with_name("ram_shim.cpp")
_COMPILERS = ("c++", "g++", "clang++")


class BuildError(Exception):
    """Says why there is no shim, and what to do."""


@dataclass(frozen=True)
class Torch:
    """What the shim depends on in an installation of PyTorch."""

    folder: Path
    version: str
    revision: str
    cxx11_abi: bool

    @staticmethod
    def installed() -> "Torch":
        try:
            import torch
        except ImportError as error:
            raise BuildError(f"PyTorch cannot be imported ({error}); pip install torch") from error
        return Torch(
            Path(torch.__file__).parent,
            str(torch.__version__),
            torch.version.git_version,
            torch.compiled_with_cxx11_abi(),
        )


def file_name(torch: Torch) -> str:
    """Differs whenever the shim would. Machines that share a home folder may differ too."""
    facts = (torch.version, torch.revision, torch.cxx11_abi, library.version())
    machine = (platform.machine(), platform.libc_ver())
    digest = hashlib.sha256(repr((facts, machine)).encode() + SOURCE.read_bytes())
    return f"torch-{torch.version}-{digest.hexdigest()[:16]}.so"


def load(torch: Torch) -> ctypes.PyDLL:
    """PyTorch must have been imported: the shim binds to the libc10 that is already loaded."""
    path = _cache_folder() / file_name(torch)
    with contextlib.suppress(OSError):
        return _open(path)
    try:
        try:
            return _build_in_turn(torch, path)
        except OSError:
            # A cache that is read-only, full or noexec costs one build per process.
            with tempfile.TemporaryDirectory(prefix="memx-") as folder:
                return _build_in_turn(torch, Path(folder) / path.name)
    except OSError as error:
        raise BuildError(
            f"its shim works neither from {path.parent} nor from the temporary folder ({error}); "
            "XDG_CACHE_HOME chooses the first, and CXX the compiler"
        ) from error


def _cache_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME", "")
    return Path(cache if os.path.isabs(cache) else os.path.expanduser("~/.cache")) / "memx" / "ram"


def _open(path: Path) -> ctypes.PyDLL:
    return ctypes.PyDLL(str(path))


def _build_in_turn(torch: Torch, path: Path) -> ctypes.PyDLL:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _turn(path.with_suffix(".lock")):
        with contextlib.suppress(OSError):
            return _open(path)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            _compile(torch, draft)
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    return _open(path)


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Only saves work. Where locks fail, the rename still keeps half-written files from sight."""
    with path.open("a") as file:
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough if another thread has forked meanwhile.
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)


def _compiler() -> list[str]:
    if command := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(command[0]):
            raise BuildError(f"CXX names {command[0]}, which is not a program; correct or unset it")
        return command
    for name in _COMPILERS:
        if shutil.which(name):
            return [name]
    raise BuildError(
        f"its shim needs a C++ compiler once, and none of {', '.join(_COMPILERS)} is on the PATH; "
        "install g++ or set CXX"
    )


def _compile(torch: Torch, output: Path) -> None:
    header = torch.folder / "include/c10/core/CPUAllocator.h"
    if not header.is_file():
        raise BuildError(f"{header} is missing; install a PyTorch that comes with its headers")
    command = [
        *_compiler(),
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}",
        *("-isystem", str(torch.folder / "include"), str(SOURCE), "-o", str(output)),
        # nodelete: live tensors point at its deleter.
        *("-L", str(torch.folder / "lib"), "-lc10", "-Wl,-z,nodelete"),
    ]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if result.returncode != 0:
        first_lines = "\n".join(result.stderr.splitlines()[:20])
        raise BuildError(
            f"its shim does not compile against PyTorch {torch.version}; CXX chooses the compiler, "
            f"which needs C++20\n$ {shlex.join(command)}\n{first_lines}"
        )
