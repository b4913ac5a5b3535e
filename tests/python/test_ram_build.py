"""The builder of memx.ram's shim. Most tests build a tiny stand-in for it, which is quicker."""

import dataclasses
import subprocess
import sys

import pytest

from memx import ram
from memx._torch import ram_build
from memx._torch.ram_build import BuildError, Torch

pytest.importorskip("torch")


@pytest.fixture
def torch():
    return Torch.installed()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    source = tmp_path / "stand_in.cpp"
    source.write_text('extern "C" int answer() { return 42; }\n')
    monkeypatch.setattr(ram_build, "SOURCE", source)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.delenv("CXX", raising=False)
    return tmp_path / "a cache/memx/ram"


def test_processes_that_start_together_build_once(cache, torch, tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\necho >>"{tmp_path}/builds"\nsleep 1\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    program = (
        "import ctypes; from pathlib import PosixPath; from memx._torch import ram_build as build\n"
        f"ctypes.CDLL({str(torch.folder / 'lib/libc10.so')!r})\n"
        f"build.SOURCE = {ram_build.SOURCE!r}\n"
        f"assert build.load(build.{torch!r}).answer() == 42"
    )
    processes = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(4)]
    assert [process.wait(120) for process in processes] == [0] * 4
    assert (tmp_path / "builds").read_text() == "\n"
    assert sorted(path.suffix for path in cache.iterdir()) == [".lock", ".so"]

    monkeypatch.setenv("CXX", "false")
    assert ram_build.load(torch).answer() == 42


def test_whatever_changes_the_shim_changes_its_name(cache, torch, monkeypatch):
    changes = [{}, {"version": "9"}, {"revision": "abc"}, {"cxx11_abi": not torch.cxx11_abi}]
    names = {ram_build.file_name(dataclasses.replace(torch, **change)) for change in changes}
    ram_build.SOURCE.write_text("")
    names.add(ram_build.file_name(torch))
    monkeypatch.setattr(ram_build.library, "version", lambda: "99.0.0")
    names.add(ram_build.file_name(torch))
    assert len(names) == 6


def test_a_file_that_does_not_load_is_built_again(cache, torch):
    cache.mkdir(parents=True)
    (cache / ram_build.file_name(torch)).write_text("not a library")
    assert ram_build.load(torch).answer() == 42


def test_a_cache_that_cannot_be_written_is_done_without(cache, torch):
    cache.parent.parent.write_text("a file where the folder should be")
    assert ram_build.load(torch).answer() == 42


def test_a_missing_compiler_is_named(cache, torch, monkeypatch):
    monkeypatch.setenv("PATH", str(cache))
    with pytest.raises(BuildError, match=r"install g\+\+ or set CXX"):
        ram_build.load(torch)
    monkeypatch.setenv("CXX", "no-such-compiler -O1")
    with pytest.raises(BuildError, match="CXX names no-such-compiler"):
        ram_build.load(torch)


def test_missing_headers_are_named(cache, torch, tmp_path):
    with pytest.raises(BuildError, match="CPUAllocator.h is missing"):
        ram_build.load(dataclasses.replace(torch, folder=tmp_path))


def test_a_shim_that_does_not_load_gives_the_loaders_words(cache, torch):
    ram_build.SOURCE.write_text("extern int absent; int answer() { return absent; }\n")
    with pytest.raises(BuildError, match="undefined symbol: absent"):
        ram_build.load(torch)


def test_install_gives_the_compilers_words(cache, monkeypatch):
    monkeypatch.setattr(ram, "_shim", None)
    ram_build.SOURCE.write_text("#error the interface has changed\n")
    with pytest.raises(RuntimeError, match="(?s)does not compile.*the interface has changed"):
        ram.install()
    assert [path.suffix for path in cache.iterdir()] == [".lock"]


def test_install_says_that_pytorch_is_missing(monkeypatch):
    monkeypatch.setattr(ram, "_shim", None)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RuntimeError, match="pip install torch"):
        ram.install()
