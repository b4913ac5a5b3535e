import copy
import errno
import os
import re
import sys
import types

import numpy as np
import pytest
from documents import examples
from fake_gpu import MIB, on_fake_gpu

from memx import cuda
from memx.vbar import (
    ModelVBAR,
    vbar_fault,
    vbar_signature_compare,
    vbar_unpin,
    vbars_analyze,
    vbars_report,
    vbars_reset_watermark_limits,
)

PAGE = 2 * MIB


def loaded(pages, device=0):
    vbar = ModelVBAR(pages * PAGE, device, page_size=PAGE)
    whole = vbar.alloc(pages * PAGE)
    assert vbar_fault(whole) is not None
    vbar_unpin(whole)
    return vbar


def test_signatures_compare_by_value():
    assert vbar_signature_compare((1, 2), (1, 2))
    assert not vbar_signature_compare((1, 2), (1, 3))
    assert not vbar_signature_compare(None, None)
    with pytest.raises(ValueError, match="1 and 2 pages"):
        vbar_signature_compare((1,), (1, 2))


@on_fake_gpu
def test_a_model_larger_than_the_card_takes_memory_only_when_faulted(fake):
    vbar = ModelVBAR(10e9, 0)
    assert (vbar.get_nr_pages(), vbar.get_watermark(), fake.used_bytes(0)) == (299, 299, 0)
    assert vbar.alloc(1) == (vbar, vbar.base_addr, 1)
    weight = vbar.alloc(32 * MIB)
    assert (weight[1] - vbar.base_addr, vbar.offset) == (512, 32 * MIB + 512)
    signature = vbar_fault(weight)
    assert len(signature) == 2
    assert vbar.get_residency()[:3] == [3, 3, 0]
    vbar_unpin(weight)
    vbar_unpin(None)
    assert vbar.get_residency()[:3] == [1, 1, 0]
    assert vbar.loaded_size() == vbars_analyze() == fake.used_bytes(0) == 64 * MIB
    del vbar
    assert vbar_signature_compare(vbar_fault(weight), signature), "an allocation keeps its VBAR"


@on_fake_gpu
def test_priorities_watermarks_and_limits(_fake):
    cuda.set_budget(4 * PAGE)
    old = loaded(4)
    old.set_watermark_limit(3 * PAGE)
    new = ModelVBAR(4 * PAGE, page_size=PAGE, name="unet")
    assert new.fault(new.base_addr, 2 * PAGE) is None
    vbars_reset_watermark_limits()
    first = new.fault(new.base_addr, 2 * PAGE)
    new.unpin(new.base_addr, 2 * PAGE)
    assert (old.get_watermark(), new.get_watermark()) == (2, 2)
    assert re.match(r"GPU 0 rank 0: VBAR \d+ unet, .*\nGPU 0 rank 1", vbars_report())

    new.deprioritize()
    assert old.fault(old.base_addr, 3 * PAGE) is not None
    old.unpin(old.base_addr, 3 * PAGE)
    new.prioritize()
    second = new.fault(new.base_addr, 2 * PAGE)
    assert (first[0] == second[0], first[1] == second[1]) == (True, False)

    assert old.free_memory(1) == PAGE
    old.set_watermark(0)
    assert old.loaded_size() == 0
    new.unpin(new.base_addr, PAGE)
    assert new.release_pages() == PAGE
    assert new.info().pinned_bytes == PAGE


@on_fake_gpu
def test_devices_are_analyzed_alone_or_together(_fake):
    vbars = [loaded(1, 0), loaded(2, 1)] + [ModelVBAR(1, name="x" * 1000) for _ in range(5)]
    assert [vbars_analyze(device) for device in (0, 1, None)] == [PAGE, 2 * PAGE, 3 * PAGE]
    assert vbars_report().count("\n") == len(vbars)


@on_fake_gpu
def test_bad_input_is_refused(fake):
    vbar = loaded(1)
    with pytest.raises(MemoryError, match="0 of its"):
        vbar.alloc(1)
    with pytest.raises(MemoryError, match="reserve"):
        ModelVBAR(1 << 62, 0)
    with pytest.raises(RuntimeError, match="not inside"):
        vbar.fault(vbar.base_addr, 1 << 60)
    with pytest.raises(cuda.CudaError, match="not pinned"):
        vbar.unpin(vbar.base_addr, 1)
    for call in (vbar.alloc, vbar.set_watermark, vbar.free_memory, ModelVBAR):
        with pytest.raises(ValueError, match="-1"):
            call(-1)
    with pytest.raises(TypeError, match="copied"):
        copy.copy(vbar)
    vbar.release_pages()
    fake.fail_always("cuMemSetAccess", 999)
    with pytest.raises(RuntimeError, match="cuMemSetAccess"):
        vbar.fault(vbar.base_addr, 1)
    assert fake.used_bytes(0) == 0


@on_fake_gpu
def test_a_range_stays_pinned_during_a_capture(fake):
    stream = cuda.Stream()
    weight = ModelVBAR(PAGE, page_size=PAGE).alloc(4)
    fake.begin_capture(stream.cuda_stream)
    vbar_fault(weight)
    cuda.copy_to_device_async(weight, b"memx", None, stream)
    sys.modules["torch.cuda"] = types.SimpleNamespace(
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: True,
        current_stream=lambda: stream,
    )
    for named in (stream, None):
        with pytest.raises(cuda.CudaError, match="stays pinned") as failure:
            vbar_unpin(weight, named)
        assert failure.value.errno == errno.EBUSY
    graph = fake.end_capture(stream.cuda_stream)
    assert weight[0].free_memory(PAGE) == 0
    fake.replay(graph, stream.cuda_stream)
    seen = bytearray(4)
    cuda.copy_to_host_async(seen, weight, None, stream)
    assert seen == b"memx"
    vbar_unpin(weight, stream)
    assert weight[0].loaded_size() == 0


@on_fake_gpu
def test_a_forked_child_is_refused(_fake):
    vbar = loaded(1)
    if (child := os.fork()) == 0:
        with pytest.raises(cuda.CudaError, match="forked"):
            vbar.fault(vbar.base_addr, 1)
        del vbar
        os._exit(cuda.is_available())
    assert os.waitpid(child, 0)[1] == 0


@on_fake_gpu
def test_the_manuals_example_gives_every_byte_and_uploads_what_fits_once(fake):
    example = examples("docs/gpu.md", "python")[0]
    arrays = [np.random.default_rng(seed).bytes(12 * MIB) for seed in range(4)]
    seen = []

    def launch(weight, stream):
        copy = bytearray(12 * MIB)
        cuda.copy_to_host_async(copy, weight, len(copy), stream)
        seen.append(copy == arrays[len(seen) % 4])

    cuda.set_budget(44 * MIB)
    names = {"arrays": [np.frombuffer(array, np.uint8) for array in arrays], "launch": launch}
    exec(example, names)
    assert seen == [True] * 12
    assert fake.call_count("cuMemcpyHtoDAsync_v2") == (4 + 2 + 2) * 24
