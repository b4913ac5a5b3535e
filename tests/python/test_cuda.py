import errno
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from fake_gpu import CARD, MIB, on_fake_gpu

import memx
from memx import cuda


def contents(buffer):
    seen = bytearray(buffer.nbytes)
    cuda.copy_to_host(seen, buffer)
    return bytes(seen)


def holding(data, device=0):
    buffer = cuda.DeviceBuffer(len(data), device)
    cuda.copy_to_device(buffer, data)
    return buffer


def test_without_a_driver_calls_fail_and_invent_nothing():
    """In a process of its own, since meson puts the fake driver on this one's search path."""
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}

    def run(code):
        command = [sys.executable, "-c", code]
        options = {"cwd": Path(__file__).parent, "env": environment, "timeout": 120}
        return subprocess.run(command, capture_output=True, text=True, **options)

    if run("import ctypes; ctypes.CDLL('libcuda.so.1')").returncode == 0:
        pytest.skip("this machine has a CUDA driver")
    done = run("import test_cuda; test_cuda.check_calls_without_a_driver()")
    assert done.returncode == 0, done.stderr


def check_calls_without_a_driver():
    assert not cuda.is_available()
    assert memx.vbar.vbars_analyze() == 0
    for call in (cuda.get_memory_info, cuda.synchronize, lambda: memx.vbar.ModelVBAR(1, 0)):
        with pytest.raises(memx.Error, match=r"libcuda\.so\.1.*install the NVIDIA") as failure:
            call()
        assert failure.value.errno == errno.ENODEV


@on_fake_gpu
def test_a_driver_that_does_not_start_is_no_gpu_until_it_does(fake):
    fake.fail_always("cuInit", 34)
    with pytest.raises(cuda.CudaError, match=r"no usable GPU: cuInit .*\(34\)") as failure:
        cuda.device_count()
    assert failure.value.errno == errno.ENODEV
    fake.fail_always("cuInit", 0)
    assert cuda.device_count() == 2


@on_fake_gpu
def test_memory_figures_are_the_drivers(fake):
    fake.set_foreign_bytes(1, 7 * MIB)
    buffer = cuda.DeviceBuffer(MIB, 1)
    assert cuda.get_memory_info() == (CARD, CARD)
    assert cuda.get_memory_info(1) == (CARD - 8 * MIB, CARD)
    cuda.set_budget(2 * MIB, 1)
    cuda.set_headroom(0, 1)
    assert cuda.device_info(1) == cuda.DeviceInfo(CARD - 8 * MIB, CARD, 2 * MIB, 0, 0, MIB)
    with pytest.raises(MemoryError, match="budget"):
        cuda.DeviceBuffer(MIB + 1, 1)
    assert buffer.__cuda_array_interface__["data"] == (buffer.ptr, False)
    assert cuda.make_room(CARD) == 0


@on_fake_gpu
def test_every_kind_of_upload(fake):
    array = np.arange(300_000, dtype=np.float32).reshape(3, -1)
    stream = cuda.Stream()
    buffers = [cuda.DeviceBuffer(array.nbytes) for _ in range(3)]
    cuda.copy_to_device(buffers[0], array.ctypes.data, array.nbytes)
    assert fake.pending_work() == 0
    cuda.copy_to_device_async(buffers[1], array, None, stream)
    cuda.copy_to_device_async_raw_stream(buffers[2], array, array.nbytes, stream.cuda_stream)
    assert fake.pending_work() > 0
    cuda.synchronize()
    assert [contents(buffer) == array.tobytes() for buffer in buffers] == [True] * 3
    assert contents(holding(b"")) == b""


@on_fake_gpu
def test_copies_within_the_device(_fake):
    first, second, stream = holding(b"abcd"), holding(b"wxyz"), cuda.Stream()
    cuda.copy_device_to_device_offset(first, 1, second, 2, 2)
    assert contents(first) == b"ayzd"
    cuda.copy_device_to_device_async(second, first, stream)
    assert contents(second) == b"wxyz"
    stream.synchronize()
    assert contents(second) == b"ayzd"
    cuda.copy_device_to_device(second, holding(b"1234"))
    assert contents(second) == b"1234"
    with pytest.raises(cuda.CudaError, match="offset 3 are not inside the source"):
        cuda.copy_device_to_device_offset(first, 0, second, 3, 2)
    with pytest.raises(ValueError, match="4 bytes and src has 5"):
        cuda.copy_device_to_device_async(first, holding(b"12345"), stream)
    with pytest.raises(ValueError, match="via the host"):
        cuda.copy_device_to_device(first, holding(b"1234", 1))


@on_fake_gpu
def test_bad_buffers_are_refused(_fake):
    buffer = holding(b"abcd")
    for error, words, call in [
        (ValueError, "device buffer has 4", lambda: cuda.copy_to_device(buffer, b"12345")),
        (ValueError, "host buffer has 3", lambda: cuda.copy_to_host(bytearray(3), buffer)),
        (ValueError, "read-only", lambda: cuda.copy_to_host(b"1234", buffer)),
        (ValueError, "contiguous", lambda: cuda.copy_to_device(buffer, np.zeros(4, "u1")[::2])),
        (ValueError, "-1", lambda: cuda.copy_to_device(buffer, b"1234", -1)),
        (TypeError, "size_bytes", lambda: cuda.copy_to_device(buffer, 4096)),
        (TypeError, "integer", lambda: cuda.copy_to_device_async(buffer, b"1", 1, buffer)),
        (TypeError, "not list", lambda: cuda.copy_to_device([], b"1")),
        (cuda.CudaError, "null", lambda: cuda.copy_to_device(buffer, 0, 1)),
        (cuda.CudaError, "no GPU 2", lambda: cuda.Stream(2)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert contents(buffer) == b"abcd"


@on_fake_gpu
def test_tensors_are_taken_on_both_sides(_fake):
    def tensor(owner, kind):
        return types.SimpleNamespace(
            device=types.SimpleNamespace(type=kind, index=1),
            is_contiguous=lambda: True,
            data_ptr=lambda: owner.ptr,
            numel=lambda: 2,
            element_size=lambda: 2,
        )

    there, here = holding(b"abcd", 1), cuda.PinnedBuffer(4)
    cuda.copy_to_host(tensor(here, "cpu"), tensor(there, "cuda"))
    assert np.asarray(here).tobytes() == b"abcd"
    with pytest.raises(ValueError, match="cuda"):
        cuda.copy_to_device(tensor(here, "cpu"), b"1234")


@on_fake_gpu
def test_a_graph_reads_pinned_memory_at_each_replay(fake):
    pinned, buffer, stream = cuda.PinnedBuffer(2), cuda.DeviceBuffer(2), cuda.Stream()
    fake.begin_capture(stream.cuda_stream)
    cuda.copy_to_device_async_raw_stream(buffer, pinned.ptr, 2, stream.cuda_stream)
    graph = fake.end_capture(stream.cuda_stream)
    for value in (1, 2):
        np.asarray(pinned)[:] = value
        fake.replay(graph, stream.cuda_stream)
        stream.synchronize()
        assert contents(buffer) == bytes([value, value])
    cuda.release_captured()


@on_fake_gpu
def test_pinned_memory_is_charged_while_an_array_keeps_it(_fake):
    memx.set_budget("32MiB")
    array = np.asarray(cuda.PinnedBuffer(8 * MIB))
    holding(b"staged")
    used = memx.stats().used_bytes
    with pytest.raises(MemoryError, match="budget"):
        cuda.PinnedBuffer(30 * MIB)
    array[:] = 1
    del array
    cuda.trim()
    assert memx.stats().used_bytes <= used - 12 * MIB
    assert np.asarray(cuda.PinnedBuffer(0)).size == 0
