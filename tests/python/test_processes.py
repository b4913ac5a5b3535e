"""Fork, exit and other libraries' signal handlers, in both fault back ends."""

import pytest
import safetensors.torch
import torch
from models import MIB, run_program

import memx


@pytest.fixture(scope="module")
def rows():
    return torch.randn(32, MIB // 4)


@pytest.fixture(scope="module")
def path(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("rows") / "rows.safetensors"
    safetensors.torch.save_file({"rows": rows}, path)
    return path


@pytest.fixture(params=["uffd", "signal"])
def backend(request, monkeypatch, path):
    memx.load_file(path)
    if request.param == "uffd" and not memx.stats().fault_backend.startswith("uffd"):
        pytest.skip("userfaultfd is not available here")
    monkeypatch.setenv("MEMX_FAULTS", request.param)
    return request.param


def test_data_loaders_pools_and_faulthandler(backend, path):
    assert run_program("forked_workers.py", path).startswith(backend)


def test_exit_with_live_tensors_and_running_threads(backend, path):
    assert run_program("busy_exit.py", path) == "True\n"


def test_tensors_are_loaded_into_and_saved_from_managed_memory(monkeypatch, tmp_path, rows):
    monkeypatch.setenv("MEMX_FAULTS", "signal")
    torch.save(rows, tmp_path / "new.pt")
    run_program("managed_load.py", tmp_path)
    assert torch.equal(torch.load(tmp_path / "old.pt", weights_only=False), rows)


def test_a_child_does_not_wait_for_the_calls_of_its_parents_threads():
    assert run_program("fork_amid_calls.py") == "0\n"


def test_an_array_over_a_bare_allocation_is_saved(monkeypatch, tmp_path):
    monkeypatch.setenv("MEMX_FAULTS", "signal")
    run_program("save_allocation.py", tmp_path / "array.safetensors")
    saved = safetensors.torch.load_file(tmp_path / "array.safetensors")["array"]
    assert torch.equal(saved, torch.full((32 * MIB,), 7, dtype=torch.uint8))
