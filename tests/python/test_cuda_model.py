import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import memx
from memx._native import library

HERE = Path(__file__).parent


def test_models_on_the_fake_driver():
    """In a process of their own, as a driver cannot be unloaded."""
    fake = library.PATH.parent.parent / "tests/gpu/decode/libfake_decode_kernel.so"
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            HERE / "cuda_model_cases.py",
        ],
        # The models are too small for threads, which would only spin on a busy machine.
        env=os.environ | {"MEMX_TEST_FAKE_KERNEL": str(fake), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_bad_device_is_refused_before_anything_is_loaded():
    with pytest.raises(ValueError, match="needs device="):
        memx.from_pretrained("nowhere.memx", vram_budget="1GiB")
    with pytest.raises(ValueError, match="not 'meta'"):
        memx.from_pretrained("nowhere.memx", device="meta")
    with pytest.raises(TypeError):
        memx.from_pretrained("nowhere.memx", device="cuda", vram_budget=0.5)
    with pytest.raises(ValueError, match="pages none of this Linear's"):
        memx.feed_of(torch.nn.Linear(1, 1))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_without_a_gpu_there_is_a_clear_error():
    with pytest.raises(memx.Error, match="finds no GPU") as failure:
        memx.from_pretrained("nowhere.memx", device="cuda")
    assert failure.value.errno == errno.ENODEV


@pytest.mark.skipif(torch.version.cuda is None, reason="this PyTorch is built without CUDA")
def test_pytorch_loads_the_allocator():
    assert memx.vram_allocator().allocator() is memx.vram_allocator().allocator()
