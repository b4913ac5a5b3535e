"""Uses the wheel in a root file system that has none of the libraries that memx was built with."""

import hashlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from documents import ROOT
from installing import run

PYTHONS = [sys.executable, *filter(None, os.environ.get("MEMX_TEST_PYTHONS", "").split(":"))]
COUNT = 4 << 20

HASH_A_MAPPING = """
import hashlib, mmap
with open("/model.memx", "rb") as file:
    print(hashlib.sha256(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)).hexdigest())
"""
LOAD = """
import memx
print(memx.load_file("/model.memx", framework="numpy", budget="16MiB")["counts"].sum())
"""
TOP_IN_A_TERMINAL = """
import os, pty, sys
child, terminal = pty.fork()
if child == 0:
    os.execlp("memx-top", "memx-top")
shown = b""
while b"process" not in shown:
    shown += os.read(terminal, 65536)
print(ascii(shown))
os.write(terminal, b"q")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


class Root:
    def __init__(self, folder):
        self.path, self.venv = folder / "root", folder / "venv"
        self.path.mkdir()

    def add_library(self, name):
        found = run("c++", f"-print-file-name={name}", cwd=self.path).stdout.strip()
        (self.path / "usr/lib").mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(found, self.path / "usr/lib"))

    def run(self, *command, **options):
        script = ROOT / "scripts/empty_root.sh"
        return run(script, self.path, self.venv, "--", *command, cwd=self.path, **options)


@pytest.fixture(scope="module", params=PYTHONS)
def root(request, wheel, tmp_path_factory):
    root = Root(tmp_path_factory.mktemp("empty"))
    run(request.param, "-m", "venv", root.venv, cwd=root.path)
    run(root.venv / "bin/pip", "install", "--no-compile", wheel, cwd=root.path)
    root.add_library("libgcc_s.so.1")
    safetensors.numpy.save_file({"counts": np.arange(COUNT)}, root.path / "model.safetensors")
    root.run("memx-capsule", "build", "/model.safetensors", "-o", "/model.memx")
    return root


def test_a_program_that_needs_a_system_library_does_not_start(root):
    (root.path / "needy.cpp").write_text("int main() { throw 1; }")
    run("c++", "needy.cpp", "-o", "needy", cwd=root.path)
    assert "libstdc++.so.6: cannot open" in root.run("/needy", check=False).stderr


def test_the_tools_work(root):
    assert "memx runs here" in root.run("memx-capsule", "doctor").stdout
    root.run("memx-capsule", "verify", "/model.memx")
    assert "GB/s" in root.run("memx-capsule", "scan", "/model.memx", "--budget", "16MiB").stdout
    assert "processes" in json.loads(root.run("memx-top", "--json").stdout)
    assert "--bytes-only" in root.run("memx-gpu-check", "--help").stdout


def test_memx_run_shows_a_program_the_capsules_source(root):
    printed = root.run("memx-run", "--budget", "16MiB", "--", "python", "-c", HASH_A_MAPPING).stdout
    source = (root.path / "model.safetensors").read_bytes()
    assert printed.strip() == hashlib.sha256(source).hexdigest()


def test_python_reads_a_model_that_exceeds_its_budget(root):
    # NumPy's own wheel needs this one.
    library = root.add_library("libstdc++.so.6")
    printed = root.run("python", "-c", LOAD).stdout
    library.unlink()
    assert int(printed) == sum(range(COUNT))


def test_memx_top_is_live_once_the_terminal_is_described(root):
    def takes_the_screen():
        return r"\x1b[?1049h" in root.run("TERM=xterm", "python", "-c", TOP_IN_A_TERMINAL).stdout

    assert not takes_the_screen()
    # Where most distributions keep it, though Debian does not.
    (root.path / "usr/share/terminfo/x").mkdir(parents=True)
    description = run("infocmp", "xterm", cwd=root.path).stdout
    described = re.search(r"from file: (\S+)", description)[1]
    shutil.copy(described, root.path / "usr/share/terminfo/x")
    assert takes_the_screen()
