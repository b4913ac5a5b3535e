import ctypes
import errno
import gc
import importlib.util
import inspect
import itertools
import os
import random
import re
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import memx
from memx import runtime as rt
from memx._native import runtime_calls

ROOT = Path(__file__).resolve().parents[2]
PAGE = 16384
WEIGHT, KV_CACHE = rt.MEMX_TENSOR_ROLE_WEIGHT, rt.MEMX_TENSOR_ROLE_KV_CACHE


@pytest.fixture
def runtime():
    return rt.Runtime()


@pytest.fixture
def context(runtime):
    with runtime.create_context("test") as context:
        yield context


@contextmanager
def refused(code, words=None):
    with pytest.raises(memx.Error, match=words) as failure:
        yield
    assert failure.value.errno == code


def contents(pages):
    """BF16 weights."""
    values = np.random.default_rng(pages).normal(0, 0.02, pages * PAGE // 2).astype(np.float32)
    return (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()


def tensor(context, pages, role=WEIGHT):
    desc = rt.tensor_desc(role, rt.MEMX_TENSOR_DTYPE_BF16, rt.MEMX_TENSOR_LAYOUT_ROW_MAJOR, 0)
    allocation = context.malloc_tensor(pages * PAGE, desc, name=f"{pages} pages")
    ctypes.memmove(allocation.buffer(), contents(pages), pages * PAGE)
    return allocation


def hot_pages(allocation):
    flags = [allocation.info(at, 1).tensor_flags for at in range(0, allocation.size, PAGE)]
    return [page for page, flag in enumerate(flags) if flag & rt.MEMX_TENSOR_FLAG_HOT]


def is_live(runtime, address):
    return runtime.lib.memx_runtime_owns_pointer(ctypes.c_void_p(address)) == 1


def test_prototypes_and_constants_are_the_headers():
    header = (ROOT / "lib/include/memx_runtime.h").read_text()
    letters = {"void": "v", "int": "i", "size_t": "z", "uint32_t": "u", "uint64_t": "U"}
    for name, prototype in runtime_calls._PROTOTYPES.items():
        result, arguments = re.search(rf"(?m)^(\S+) memx_runtime_{name}\(([^)]*)", header).groups()
        kinds = [
            "p" if "*" in c else letters[c.split()[0]] for c in [result, *arguments.split(",")]
        ]
        assert prototype == f"{kinds[0]}:{''.join(kinds[1:]).replace('v', '')}", name
    for name in (name for name in dir(rt) if name.startswith("MEMX_")):
        value, shift = re.search(rf"{name} (?:= )?\(?(\w+?)u?(?: << (\d+))?\b", header).groups()
        assert getattr(rt, name) == int(value, 0) << int(shift or 0), name


@pytest.mark.parametrize("method", ["force_compress_range", "seal_range", "recompress_range"])
def test_compressing_keeps_the_bytes(context, method):
    allocation = tensor(context, 6)
    assert getattr(context, method)(allocation, 4 * PAGE) == 2
    assert allocation.info(4 * PAGE, 2 * PAGE).compressed_pages == 2
    assert bytes(allocation.buffer()) == contents(6)


def test_background_seals_and_upkeep_keep_the_bytes(runtime, context):
    first, second = tensor(context, 4), tensor(context, 5)
    assert context.seal_range_async(first) == 0
    assert context.seal_flush() == 0
    runtime.recompress_begin(9)
    context.purge(second)
    runtime.recompress_end()
    runtime.compact()
    runtime.trim()
    assert runtime.reclaim() == 0
    assert [first.info().compressed_pages, second.info().compressed_pages] == [4, 5]
    assert runtime.pressure().pool_used_bytes > 0
    hits = runtime.stats().prefetch_hits
    context.prefetch_range(first, 0, 2 * PAGE)
    context.mark_access_range(first, 0, 2 * PAGE)
    assert runtime.stats().prefetch_hits == hits + 2
    assert (bytes(first.buffer()), bytes(second.buffer())) == (contents(4), contents(5))


def test_windows_pin_the_pages_that_they_name(context):
    cache = tensor(context, 8, KV_CACHE)
    context.advance_kv_window(cache, PAGE // 2, written_tokens=2, hot_tokens=4)
    assert hot_pages(cache) == [0]
    window = context.advance_kv_window(cache, PAGE // 2, written_tokens=16, hot_tokens=4)
    assert hot_pages(cache) == [6, 7]
    assert (window.managed_length, window.prefetch_length) == (6 * PAGE, 0)

    weight = tensor(context, 4)
    context.update_weight_window(weight, rt.weight_window(hot=(PAGE, PAGE)))
    context.update_tensor_flags_range(weight, 3 * PAGE, 1, rt.MEMX_TENSOR_FLAG_HOT)
    assert hot_pages(weight) == [1, 3]
    context.update_tensor_flags(weight, rt.MEMX_TENSOR_FLAG_COLD)
    assert hot_pages(weight) == []


def test_working_sets_move_inside_the_hot_budget(context):
    weight = tensor(context, 8)
    context.begin_epoch(rt.MEMX_EPOCH_INFER, hot_budget_bytes=2 * PAGE)
    context.ws_advance(weight, PAGE, 5 * PAGE)
    assert hot_pages(weight) == [1, 2]
    context.apply_ws([rt.ws_intent(weight.ptr, 6 * PAGE, PAGE)])
    assert hot_pages(weight) == [6]
    context.ws_tile(weight, rows=2, cols=2 * PAGE, elem_size=2, col_start=0, col_count=1)
    assert hot_pages(weight) == [0, 4]
    context.ws_close(weight)
    assert hot_pages(weight) == []
    context.ws_advance(weight, 0, PAGE)
    context.end_epoch(seal_tracked=True)
    assert hot_pages(weight) == []


def test_materializing_leaves_pages_compressed(context):
    weight = tensor(context, 4)
    context.seal_range(weight)
    matrix = np.frombuffer(contents(4), np.uint16).reshape(8, -1)
    out = np.zeros((8, 5), np.uint16)
    context.materialize_prefetch_range(weight, 0, PAGE)
    context.materialize_tile(weight, *matrix.shape, 2, 100, 5, out.ctypes.data, out.nbytes)
    assert (out == matrix[:, 100:105]).all()
    context.materialize_range(weight, PAGE - 8, out.nbytes, out.ctypes.data, out.nbytes)
    assert out.tobytes() == contents(4)[PAGE - 8 :][: out.nbytes]
    assert weight.info().compressed_pages == 4


def test_an_archive_comes_back(context, tmp_path):
    path = tmp_path / "archive"
    assert context.export_archive(tensor(context, 3), path) == path.stat().st_size
    copy = context.import_archive(str(path), rt.TensorDesc(role=KV_CACHE), name="copy")
    assert (copy.name, copy.info().tensor_role) == ("copy", KV_CACHE)
    assert bytes(copy.buffer()) == contents(3)
    with refused(errno.ENOENT, "missing"):
        context.import_archive(tmp_path / "missing")


def test_a_capsule_fills_only_buffers_that_are_large_enough(runtime, context, tmp_path):
    tensor(context, 2)
    assert runtime.capsule_export(tmp_path) > 0
    runtime.capsule_detach()
    runtime.capsule_attach(tmp_path)
    ranks = range(runtime.capsule_stats().ent_count)
    pidxs = [runtime.capsule_pidx_at(rank) for rank in ranks]
    pages = bytearray(len(pidxs) * PAGE)
    assert runtime.capsule_materialize_v(pidxs, pages)
    assert contents(2) in pages
    page = np.zeros(PAGE // 4, np.float32)
    assert runtime.capsule_materialize(pidxs[1], page.data)
    assert page.tobytes() == pages[PAGE : 2 * PAGE]
    assert runtime.capsule_materialize_rank(0, page.data)
    assert page.tobytes() == pages[:PAGE]
    with refused(errno.EINVAL, "2 pages need 32768 bytes"):
        runtime.capsule_materialize_v(pidxs[:2], bytearray(2 * PAGE - 1))
    with pytest.raises(TypeError):
        runtime.capsule_materialize(pidxs[0], bytes(PAGE))
    runtime.capsule_detach()


def test_bad_input_is_explained(context):
    context.set_quota(PAGE)
    with pytest.raises(MemoryError, match="quota"):
        context.malloc(PAGE + 1)
    allocation = context.malloc(PAGE)
    with refused(errno.EINVAL):
        context.force_compress_range(allocation, 1, PAGE)
    with refused(errno.EINVAL, "-1 is negative"):
        context.set_quota(-1)
    with refused(errno.EINVAL, "too large"):
        context.malloc(2**64 + 1)
    with pytest.raises(ValueError, match="null byte"):
        context.export_archive(allocation, "a\0b")
    with refused(errno.EBUSY):
        context.destroy()
    assert context.stats().bytes_in_use == PAGE


def test_a_torch_tensor_shares_the_memory_and_stays_inside_it(context):
    torch = pytest.importorskip("torch")
    allocation = context.malloc(24)
    allocation.torch_tensor(torch.int32, (2, 3)).copy_(torch.arange(6).view(2, 3))
    assert np.frombuffer(allocation.buffer(), np.int32).tolist() == [0, 1, 2, 3, 4, 5]
    assert allocation.torch_tensor(torch.int32, (2, 2), (1, 4)).tolist() == [[0, 4], [1, 5]]
    assert allocation.torch_tensor(torch.int32, ()).item() == 0
    assert allocation.torch_tensor(torch.int32, (0, 9)).shape == (0, 9)
    for shape, stride in [((7,), None), ((2, 2), (2, 4)), ((-1,), None), ((2,), (1, 1))]:
        with pytest.raises(ValueError):
            allocation.torch_tensor(torch.int32, shape, stride)


VIEWS = {
    "buffer": lambda allocation: allocation.buffer(),
    "memoryview": lambda allocation: memoryview(allocation.buffer()).cast("B")[:],
    "numpy": lambda allocation: np.frombuffer(allocation.buffer(), np.uint8)[:],
    "torch": lambda allocation: allocation.torch_tensor(
        pytest.importorskip("torch").uint8, [allocation.size]
    ).numpy(),
}


@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_outlives_free_destroy_and_shutdown(runtime, context, kind):
    allocation = tensor(context, 2)
    address, handle = allocation.ptr.value, context.handle
    view = VIEWS[kind](allocation)
    allocation.free()
    context.destroy()
    runtime.shutdown()
    gc.collect()
    assert is_live(runtime, address)
    assert bytes(view) == contents(2)
    del view
    assert not is_live(runtime, address)
    assert runtime.lib.memx_runtime_context_destroy(handle) == errno.EINVAL


def test_a_freed_allocation_cannot_reach_its_successor(runtime, context):
    with context.malloc(PAGE) as old:
        address = old.ptr.value
    assert not is_live(runtime, address)
    address = context.malloc(PAGE).ptr.value
    old.free()
    gc.collect()
    assert is_live(runtime, address)
    with refused(errno.EINVAL, "freed"):
        old.buffer()
    with refused(errno.EINVAL):
        context.purge(old)


def test_shutdown_frees_every_allocation_of_its_library_and_stops(runtime, context, tmp_path):
    # A copy of the library, in which no other test has left memory.
    private = rt.Runtime(shutil.copy(runtime.path, tmp_path))
    unrelated = context.malloc(PAGE)
    with private.create_context("private") as own:
        allocation = own.malloc(PAGE)
        private.test_set_pool_cursor(private.pressure().pool_capacity_bytes * 99 // 100)
        assert private.pressure().pool_near_full
        rt.Runtime(private.path).shutdown()
        assert allocation.ptr is None
        assert is_live(runtime, unrelated.ptr.value)
        with refused(errno.ENOENT):
            private.stats()
        assert bytes(own.malloc(3).buffer()) == bytes(3)


def test_shutdown_spares_the_memory_of_other_code(runtime, context):
    address = runtime.lib.memx_runtime_context_malloc(context.handle, 1)
    runtime.shutdown()
    assert is_live(runtime, address)
    runtime.lib.memx_runtime_context_free(context.handle, address)


def test_views_survive_shutdowns_on_another_thread(runtime, context):
    done = threading.Event()

    def shut_down_repeatedly():
        while not done.is_set():
            runtime.shutdown()

    thread = threading.Thread(target=shut_down_repeatedly)
    thread.start()
    try:
        for _ in range(200):
            with context.malloc(PAGE) as allocation:
                try:
                    view = allocation.buffer()
                except memx.Error:
                    continue
            assert is_live(runtime, ctypes.addressof(view))
            del view
    finally:
        done.set()
        thread.join()


def test_the_ledger_adds_up(context):
    weight, plain = tensor(context, 4), context.malloc(PAGE // 2)
    context.seal_range(weight)
    stored = weight.info().compressed_bytes
    ledger = rt.capacity_ledger([weight, plain])
    assert ledger["physical_estimate_bytes"] == stored + PAGE
    assert ledger["effective_ratio_physical_est"] == 4.5 * PAGE / (stored + PAGE)
    assert ledger["by_role"]["weight"]["compressed_pages"] == 4
    assert ledger["by_codec"]["default"]["allocations"] == 1
    assert [item["name"] for item in ledger["items"]] == ["4 pages", ""]
    projection = rt.capacity_projection({"effective_ratio_physical_est": 4.0}, 2**30, 0.5)
    assert projection["projected_logical_gb"] == 2
    assert (projection["meets_2x"], projection["meets_4x"]) == (True, False)


# ---- Against the binding that existing programs were written for ----


@pytest.fixture(scope="module")
def client():
    beside = ROOT.parent / "shared/interfaces/memx_runtime.py"
    path = os.environ.get("MEMX_OUTSIDE_CLIENT")
    if not path and not beside.exists():
        pytest.skip(
            "the client is not part of memx; set MEMX_OUTSIDE_CLIENT to its memx_runtime.py"
        )
    spec = importlib.util.spec_from_file_location("outside_client", path or beside)
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.dont_write_bytecode", True)
        spec.loader.exec_module(module)
    return module


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_names_signatures_and_layouts_are_the_clients(client):
    for name, theirs in vars(client).items():
        if name.startswith("_") or name in ("ctypes", "Path"):
            continue
        ours = getattr(rt, name)
        if inspect.isfunction(theirs):
            assert parameters(ours) == parameters(theirs), name
        elif not inspect.isclass(theirs):
            assert ours == theirs, name
        elif issubclass(theirs, ctypes.Structure):
            assert ours._fields_ == theirs._fields_, name
        else:
            for method in ["__init__", *(m for m in vars(theirs) if not m.startswith("_"))]:
                assert parameters(getattr(ours, method)) == parameters(getattr(theirs, method))


def test_builders_give_the_clients_bytes(client):
    windows = [(), ((1, 2), (3, 4), (5, 6))]
    cases = {
        "kv_sliding_window": itertools.product(
            [0, 1, 48], [0, 1, 5], [0, 2], [None, 0, 47, 48, 250, 9999], [0, 1, 7]
        ),
        "kv_cache_window": windows,
        "weight_window": windows,
        "tensor_desc": [(1, 2, 3, 4), (1, 2, 3, 4, [5, 6], [6, 1], 7, 8), (0, 0, 0, 0, range(6))],
        "ws_intent": [(64, 1, 2), (None, 1.0, 2, 3, 0, 5), (ctypes.c_void_p(64), 1, 2, 3, 4)],
    }
    for name, calls in cases.items():
        for call in calls:
            assert bytes(getattr(rt, name)(*call)) == bytes(getattr(client, name)(*call)), call
    for number in range(256):
        assert rt.role_name(number) == client.role_name(number)
        assert rt.codec_name(number) == client.codec_name(number)


def test_ledgers_and_projections_equal_the_clients(client):
    draw = random.Random(1)

    def drawn(kind):
        return kind(*(draw.randrange(1000) for _ in kind._fields_))

    def described():
        info = drawn(rt.AllocationInfo)
        info.page_count += info.compressed_pages
        info.tensor_role, info.primary_codec = draw.randrange(7), draw.choice([0, 0x81, 0x99])
        return SimpleNamespace(info=lambda: info, name=str(info.size))

    for count, stats in itertools.product(range(20), [None, drawn(rt.Stats)]):
        allocations = [described() for _ in range(count)]
        ledger = rt.capacity_ledger(allocations, stats)
        assert ledger == client.capacity_ledger(allocations, stats)
        for call in [(ledger, 2**34), ({}, 0), ({"effective_ratio_physical_est": count}, 999, 0.5)]:
            assert rt.capacity_projection(*call) == client.capacity_projection(*call)
