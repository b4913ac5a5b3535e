import errno
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
import torch

import memx

pytestmark = pytest.mark.usefixtures("own_budget")
MIB = 1 << 20


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("residency") / "model.safetensors"
    sizes = {"small": MIB // 4, "large": 8 * MIB}
    safetensors.numpy.save_file({k: np.arange(n, dtype=np.int32) for k, n in sizes.items()}, path)
    return path


@pytest.mark.parametrize("disk", [False, True])
def test_sleep_gives_up_memory_and_wake_restores_it(path, disk):
    before = memx.stats().resident_bytes
    tensors = memx.load_file(path, budget="128MiB")
    tensors["large"].add_(1)
    assert memx.stats().resident_bytes >= before + 32 * MIB
    memx.sleep(tensors, disk=disk)
    asleep = memx.stats()
    assert asleep.resident_bytes <= before
    assert (asleep.spilled_bytes if disk else asleep.pool_bytes) > 0
    memx.wake(tensors)
    assert memx.stats().resident_bytes >= 32 * MIB
    assert torch.equal(tensors["large"], torch.arange(1, 8 * MIB + 1, dtype=torch.int32))


def test_a_hold_lasts_for_its_block(path):
    arrays = memx.load_file(path, framework="numpy")
    layer = memx.manage(torch.nn.Linear(512, 512))
    with pytest.raises(KeyError), memx.hold(arrays["small"][::-1], layer, torch.ones(9)):
        memx.sleep([arrays, layer], disk=True)
        assert memx.stats().held_bytes == 2 * MIB <= memx.stats().resident_bytes
        raise KeyError
    assert memx.stats().held_bytes == 0


def test_a_hold_that_is_too_large_holds_nothing(path):
    tensors = memx.load_file(path, budget="16MiB")
    with pytest.raises(memx.Error, match="budget") as failure:
        memx.hold(tensors["small"], tensors["large"]).__enter__()
    assert failure.value.errno == errno.ENOMEM
    assert memx.stats().held_bytes == 0


def test_only_managed_tensors_sleep():
    with pytest.raises(ValueError, match="memx.manage"):
        memx.sleep(torch.nn.Linear(2, 2))
    with pytest.raises(TypeError, match="not str"):
        memx.sleep("a name")


def test_the_budget_is_bytes_or_text(path):
    memx.load_file(path, budget=20 * MIB)
    assert memx.stats().budget_bytes == 20 * MIB
    memx.set_budget("24 MiB")
    for bad in (-1, 1 << 70, 1000, "much"):
        with pytest.raises(memx.Error):
            memx.set_budget(bad)
    with pytest.raises(ValueError, match="null byte"):
        memx.set_budget("32MiB\0more")
    memx.load_file(path)
    assert memx.stats().budget_bytes == 24 * MIB


def test_other_threads_run_during_a_long_call(path):
    tensors = memx.load_file(path, budget="128MiB")
    tensors["large"].add_(1)
    in_call, seen, done = False, threading.Event(), threading.Event()

    def watch():
        while not done.wait(0.0005):
            if in_call:
                seen.set()

    # With no forced switches, the watcher runs only while this thread has let go of the GIL.
    interval, watcher = sys.getswitchinterval(), threading.Thread(target=watch)
    sys.setswitchinterval(1000)
    watcher.start()
    array = tensors["large"].numpy()
    for _ in range(50):
        if not seen.is_set():
            in_call = True
            memx.sleep(array, disk=True)
            memx.wake(array)
            in_call = False
    done.set()
    watcher.join()
    sys.setswitchinterval(interval)
    assert seen.is_set()


def test_the_runtimes_shutdown_spares_managed_modules():
    layer = torch.nn.Linear(256, 256)
    expected = layer.weight.detach().clone()
    memx.manage(layer)
    memx.Runtime().shutdown()
    assert torch.equal(layer.weight, expected)
