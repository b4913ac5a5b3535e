"""Installs the package as users do, into an environment with nothing but NumPy."""

import os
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
    ours = ("PYTHONPATH", "MEMX_LIBRARY")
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


def assert_works(folder):
    count = 4 << 20
    safetensors.numpy.save_file({"counts": np.arange(count)}, folder / "model.safetensors")
    run("venv/bin/memx-capsule", "build", "model.safetensors", "-o", "model.memx", cwd=folder)
    assert run("venv/bin/memx-capsule", "verify", "absent", cwd=folder, check=False).returncode == 1
    assert int(run("venv/bin/python", "-c", PROGRAM, cwd=folder).stdout) == count * (count - 1) // 2


def test_a_wheel_works_outside_the_checkout(pip, tmp_path):
    run(pip, "wheel", "--no-deps", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("memx_runtime-*-py3-none-linux_*.whl")
    run(pip, "install", "--no-index", wheel, cwd=tmp_path)
    assert_works(tmp_path)


def test_the_last_commit_installs_from_a_git_url(pip, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy of the sources is not a git clone")
    # Unoptimized, which only makes the build shorter.
    quick = "--config-settings=setup-args=-Doptimization=0"
    run(pip, "install", quick, f"git+{ROOT.as_uri()}", cwd=tmp_path)
    assert_works(tmp_path)
