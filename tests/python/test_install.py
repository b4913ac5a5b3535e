"""Installs the package as users do, into an environment with nothing but NumPy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

ROOT = Path(__file__).parents[2]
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


def run(*command, cwd, check=True):
    # Git's variables, as set in a hook, would point its commands at the real repository.
    ours = ("PYTHONPATH", "MEMX_LIBRARY", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def pip(tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pip = tmp_path / "venv/bin/pip"
    result = run(pip, "install", "--no-compile", "--retries=1", "numpy", cwd=tmp_path, check=False)
    if result.returncode != 0:
        pytest.skip(f"pip cannot install NumPy: {result.stderr}")
    return pip


@pytest.fixture
def git_url(tmp_path):
    """A repository of the sources as they are now, committed or not."""
    if not (ROOT / ".git").exists():
        pytest.skip("this copy of the sources is not a git clone")
    repository = tmp_path / "repository"
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    settings = ("user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false")
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for command in (["init"], ["add", "."], ["commit", "--message=Sources"]):
        run(*git, *command, cwd=repository)
    return f"git+{repository.as_uri()}"


def test_a_wheel_built_from_a_git_url_works_without_the_sources(pip, git_url, tmp_path):
    # pip install does these same two steps. Not optimizing only makes the build shorter.
    quick = "--config-settings=setup-args=-Doptimization=0"
    run(pip, "wheel", "--no-deps", quick, git_url, cwd=tmp_path)
    shutil.rmtree(tmp_path / "repository")
    (wheel,) = tmp_path.glob("memx_runtime-*.whl")
    run(pip, "install", "--no-index", wheel, cwd=tmp_path)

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
