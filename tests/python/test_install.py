"""Installs the package from its sources as users do, into an environment with nothing but NumPy."""

import shutil
import sys

import numpy as np
import pytest
import safetensors.numpy
from installing import copy_sources, example, follow, run

PROGRAM = """
import importlib.metadata, pathlib, sys
import memx

assert pathlib.Path(memx.__file__).is_relative_to(sys.prefix)
assert pathlib.Path(memx.__file__).with_name("py.typed").exists()
assert memx.__version__ == importlib.metadata.version("memx-runtime")
for needs_torch in (lambda: memx.load_file("model.memx"), lambda: memx.from_pretrained(".")):
    try:
        needs_torch()
        sys.exit("PyTorch is installed")
    except ImportError as error:
        assert "pip install torch" in str(error)
print(memx.load_file("model.memx", framework="numpy", budget="16MiB")["counts"].sum())
"""


@pytest.fixture(scope="module", autouse=True)
def package_index(tmp_path_factory):
    download = (sys.executable, "-m", "pip", "download", "--retries=1", "--no-deps", "meson-python")
    result = run(*download, cwd=tmp_path_factory.mktemp("index"), check=False)
    if result.returncode != 0:
        pytest.skip(f"pip cannot reach its index: {result.stderr}")


@pytest.fixture
def sources(tmp_path):
    return copy_sources(tmp_path / "sources")


@pytest.fixture
def git_url(sources):
    settings = ("user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false")
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for command in (["init"], ["add", "."], ["commit", "--message=Sources"]):
        run(*git, *command, cwd=sources)
    return sources.as_uri()


def only_these_libraries(folder, *names):
    """The variables that hide all others from meson, which asks pkg-config and then CMake."""
    folder.mkdir()
    for name in names:
        shutil.copy(run("pkg-config", "--path", name, cwd=folder).stdout.strip(), folder)
    return {"PKG_CONFIG_LIBDIR": folder, "PKG_CONFIG_PATH": "", "CMAKE": "false"}


def test_pip_names_the_libraries_that_are_missing(sources, tmp_path):
    present = ("CLI11", "fmt", "liblz4", "libxxhash", "ncursesw", "nlohmann_json")
    hidden = only_these_libraries(tmp_path / "pkgconfig", *present)
    result = follow("pip install .", cwd=sources, check=False, **hidden)
    assert result.returncode != 0
    assert example("text", "memx needs") in result.stderr


def test_the_page_lists_every_library_that_the_build_asks_for(sources, tmp_path):
    hidden = only_these_libraries(tmp_path / "pkgconfig")
    printed = run("meson", "setup", "build", cwd=sources, check=False, **hidden).stdout
    libraries = example("text", "python3-venv").splitlines()[1]
    assert f"apt install {libraries}\n" in printed


@pytest.mark.parametrize(
    ("present", "package"), [(["cc", "as", "ld"], "g++"), (["cc", "c++", "as", "ld"], "pkg-config")]
)
def test_the_build_names_a_missing_program(sources, tmp_path, present, package):
    for program in (*present, "ar"):
        (tmp_path / program).symlink_to(shutil.which(program))
    result = run(shutil.which("meson"), "setup", "build", cwd=sources, check=False, PATH=tmp_path)
    assert result.returncode != 0
    assert f"apt install {package}\n" in result.stdout


def test_a_package_from_a_git_url_works_without_the_sources(sources, git_url, tmp_path):
    # These only make the build shorter: ccache then sees the same paths in every run.
    quick = {"CXXFLAGS": "-O0", "TMPDIR": tmp_path, "CCACHE_BASEDIR": tmp_path}
    follow("git+", cwd=tmp_path, MEMX_URL=git_url, **quick)
    shutil.rmtree(sources)

    count, tool = 4 << 20, "venv/bin/memx-capsule"
    safetensors.numpy.save_file({"counts": np.arange(count)}, tmp_path / "model.safetensors")
    run(tool, "build", "model.safetensors", "-o", "model.memx", cwd=tmp_path)
    assert run(tool, "verify", "absent", cwd=tmp_path, check=False).returncode == 1
    assert '"processes"' in run("venv/bin/memx-top", "--json", cwd=tmp_path).stdout
    assert "--bytes-only" in run("venv/bin/memx-gpu-check", "--help", cwd=tmp_path).stdout
    extracted = run(
        "venv/bin/memx-run", "sha256sum", "model.memx", "model.safetensors", cwd=tmp_path
    )
    assert len(set(extracted.stdout.split()[::2])) == 1
    printed = run("venv/bin/python", "-c", PROGRAM, cwd=tmp_path).stdout
    assert int(printed) == sum(range(count))
