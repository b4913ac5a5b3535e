"""Builds, installs and uses the C library with the commands of docs/install.md."""

import shutil

import pytest
from installing import copy_sources, example, follow, run


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    sources = copy_sources(home / "memx")
    follow("meson install", cwd=sources, HOME=home, CCACHE_BASEDIR=sources)
    shutil.rmtree(sources)
    return home


@pytest.mark.parametrize("words", ["pkg-config --cflags", "cmake --build"])
def test_the_example_builds_and_runs(home, tmp_path, words):
    (tmp_path / "hello.c").write_text(example("c"))
    (tmp_path / "CMakeLists.txt").write_text(example("cmake"))
    printed = follow(words, cwd=tmp_path, HOME=home).stdout
    assert printed.endswith(f"the bytes add up to {128 << 20}\n")


def test_the_tools_find_their_libraries(home):
    assert "memx runs here" in run(".local/bin/memx-capsule", "doctor", cwd=home).stdout
    maps = run(".local/bin/memx-run", "cat", "/proc/self/maps", cwd=home).stdout
    assert f"{home}/.local/lib/libmemx_preload.so" in maps
