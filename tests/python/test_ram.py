"""memx.ram changes its whole process, so each scenario runs in one of its own."""

import ctypes
import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import memx
from memx import ram

torch = pytest.importorskip("torch")
MB = ram.MB


@pytest.fixture(scope="module")
def isolated():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "torch"])

    def run(scenario):
        process = context.Process(target=scenario)
        process.start()
        process.join(120)
        process.kill()
        assert process.exitcode == 0

    return run


def tensor(megabytes, value=1):
    return torch.full((int(megabytes * MB),), value, dtype=torch.uint8)


def is_ours(value):
    return any(base <= value.data_ptr() < base + size for base, size in ram.ranges())


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def before_install_nothing_happens():
    assert not ram.active
    ram.release()
    ram.reset_peak()
    ram.set_enabled(False)
    assert ram.stats() == dict.fromkeys(ram.STATS, 0)
    assert not is_ours(tensor(2))
    with pytest.raises(RuntimeError, match="install"):
        ram.set_enabled(True)
    for name in ("min_mb", "cache_gb", "pressure_gb"):
        for value in (-1, float("nan")):
            with pytest.raises(ValueError, match=name):
                ram.install(**{name: value})
    assert not ram.active


def only_large_tensors_are_served_and_no_thread_starts():
    earlier = tensor(2)
    threads = os.listdir("/proc/self/task")
    ram.install()
    assert ram.active
    assert ram.settings["min_mb"] == 1
    assert 0 < ram.settings["cache_gb"] <= 2
    assert ram.settings["pressure_gb"] > ram.settings["cache_gb"]
    large, small = tensor(1), tensor(0.99)
    assert ram.ranges() == [(large.data_ptr(), MB)]
    assert torch.empty(0).data_ptr() == 0
    del earlier, small
    assert ram.stats()["live"] == MB
    assert os.listdir("/proc/self/task") == threads

    ram.install(min_mb=0.01)
    many = [tensor(0.02) for _ in range(300)]
    assert {value.data_ptr() for value in many} <= {base for base, _ in ram.ranges()}


def freed_blocks_are_reused_up_to_the_cap():
    ram.install(cache_gb=10 / 1024, pressure_gb=0)
    assert len({tensor(4).data_ptr() for _ in range(5)}) == 1
    three = [tensor(4) for _ in range(3)]
    del three
    assert ram.stats() == {
        **dict(enabled=1, live=0, cached=8 * MB, peak=12 * MB, reserved=8 * MB, fallbacks=0),
        **dict(allocations=8, hits=5, fresh=3, trims=1, releases=0, released_bytes=4 * MB),
    }
    ram.release()
    ram.reset_peak()
    assert [ram.stats()[name] for name in ("cached", "peak", "releases")] == [0, 0, 1]


def release_gives_the_memory_back():
    ram.install(cache_gb=1, pressure_gb=0)
    tensors = [tensor(size) for size in range(1, 20)]
    del tensors
    before = resident()
    ram.release()
    assert before - resident() > 185 * MB


def release_gives_back_what_small_tensors_left():
    ram.install()
    tensors = [tensor(0.1) for _ in range(1000)]
    before = resident()
    tensors = tensors[9::10]
    ram.release()
    assert before - resident() > 75 * MB


def pressure_keeps_the_cache_empty():
    ram.install(pressure_gb=0)
    tensor(2)
    assert ram.stats()["cached"] == 2 * MB
    ram.install(pressure_gb=float("inf"))
    tensor(3)
    assert ram.stats()["reserved"] == 0


def a_disabled_allocator_still_frees_its_blocks():
    ram.install()
    ours = tensor(2)
    ram.set_enabled(False)
    theirs = tensor(2)
    assert not is_ours(theirs)
    assert not ram.stats()["enabled"]
    del ours
    assert ram.stats()["live"] == 0
    ram.set_enabled(True)
    assert is_ours(tensor(2))


def resizing_crosses_the_threshold_both_ways():
    ram.install()
    value = tensor(0.5, 7)
    value.resize_(4 * MB)
    assert is_ours(value)
    value.untyped_storage().resize_(100)
    assert ram.stats()["live"] == 0
    assert value.untyped_storage().tolist() == [7] * 100


def the_raw_deleter_frees_blocks_of_either_allocator():
    # oneDNN takes its scratch memory through raw_allocate() and raw_deallocate().
    layers = torch.nn.Sequential(torch.nn.Conv2d(8, 64, 3), torch.nn.Conv2d(64, 8, 3))
    image = torch.randn(4, 8, 96, 96)
    with torch.no_grad():
        expected = layers(image)
        for min_mb in (0, 1):
            ram.install(min_mb)
            assert torch.equal(layers(image), expected)
    assert ram.stats()["allocations"] > 2
    assert ram.stats()["live"] == 0


def an_impossible_size_gets_pytorchs_own_error():
    ram.install()
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        torch.empty(2**60, dtype=torch.uint8)
    assert ram.stats()["fallbacks"] == 1


def the_profiler_sees_the_blocks():
    ram.install()
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        torch.empty(3 * MB, dtype=torch.uint8)
    assert sorted(event.cpu_memory_usage for event in profile.events()) == [-3 * MB, 3 * MB]


def forked_workers_read_and_allocate(managed=False):
    ram.install()
    rows = torch.arange(8, dtype=torch.uint8)[:, None].repeat(1, 2 * MB)
    ram.install(managed=managed)
    tensor(4)
    loader = torch.utils.data.DataLoader(
        rows,
        batch_size=2,
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=lambda batch: torch.stack(batch) + 1,
    )
    assert torch.equal(torch.cat(list(loader)), rows + 1)


def forked_workers_allocate_beside_a_managed_parent():
    forked_workers_read_and_allocate(managed=True)


def managed_tensors_stay_within_the_budget():
    memx.set_budget(32 * MB)
    pattern = torch.randint(256, (8 * MB,), dtype=torch.uint8)
    ram.install(managed=True)
    before = resident()
    tensors = [pattern + index for index in range(20)]
    assert ram.stats()["live"] == 160 * MB
    assert resident() - before < 64 * MB
    assert all(torch.equal(value, pattern + index) for index, value in enumerate(tensors))
    file = io.BytesIO()
    torch.save(tensors[0], file)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), pattern)
    del tensors
    assert ram.stats()["reserved"] == 0
    with pytest.raises(torch.OutOfMemoryError, match="managed tensor"):
        torch.empty(2**60, dtype=torch.uint8)


def a_managed_tensor_sleeps_alone_and_wakes():
    expected = tensor(8, 7)
    ram.install(managed=True)
    sleeper, bystander = tensor(8, 7), tensor(4)
    for disk in (False, True):
        memx.sleep(sleeper, disk=disk)
        assert memx.stats().resident_bytes == bystander.nbytes
        memx.wake(sleeper)
        assert memx.stats().resident_bytes == 12 * MB
        assert torch.equal(sleeper, expected)


def save_without_privilege(make_tensor):
    # The kernel's own faults are not served for a runtime that started without privilege.
    user = os.geteuid()
    os.seteuid(user or 65534)
    context = memx.Runtime().create_context("saving")
    os.seteuid(user)
    # Without checksums, nothing touches the pages before write() does.
    torch.serialization.set_crc32_options(False)
    value = make_tensor(context).fill_(7)
    context.runtime.trim(8192)
    with tempfile.TemporaryDirectory() as folder:
        torch.save(value, f"{folder}/saved.pt")
        ram.set_enabled(False)
        assert torch.equal(torch.load(f"{folder}/saved.pt"), tensor(8, 7))


def managed_tensors_are_saved_without_privilege():
    save_without_privilege(lambda _: ram.install(managed=True) or tensor(8))


def an_allocations_tensor_is_saved_without_privilege():
    save_without_privilege(lambda owner: owner.malloc(8 * MB).torch_tensor(torch.uint8, [8 * MB]))


def a_child_allocates_beside_the_managed_tensors_that_it_inherited():
    ram.install(managed=True)
    inherited = [tensor(2) for _ in range(8)]
    if (child := os.fork()) == 0:
        own = [torch.empty(2 * MB, dtype=torch.uint8) for _ in range(3)]
        del inherited
        os._exit(0 if ram.stats()["live"] == len(own) * 2 * MB else 1)
    assert os.waitpid(child, 0)[1] == 0


def a_bad_budget_fails_a_managed_install():
    os.environ["MEMX_BUDGET"] = "plenty"
    with pytest.raises(RuntimeError, match="MEMX_BUDGET"):
        ram.install(managed=True)
    assert not ram.active


def an_allocator_of_higher_priority_is_reported():
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"))
    get = c10["_ZN3c1015GetCPUAllocatorEv"]
    get.restype = ctypes.c_void_p
    c10["_ZN3c1015SetCPUAllocatorEPNS_9AllocatorEh"](ctypes.c_void_p(get()), 1)
    with pytest.raises(RuntimeError, match="higher priority"):
        ram.install()
    assert not ram.stats()["enabled"]


@pytest.mark.parametrize(
    "scenario",
    [
        before_install_nothing_happens,
        only_large_tensors_are_served_and_no_thread_starts,
        freed_blocks_are_reused_up_to_the_cap,
        release_gives_the_memory_back,
        release_gives_back_what_small_tensors_left,
        pressure_keeps_the_cache_empty,
        a_disabled_allocator_still_frees_its_blocks,
        resizing_crosses_the_threshold_both_ways,
        the_raw_deleter_frees_blocks_of_either_allocator,
        an_impossible_size_gets_pytorchs_own_error,
        the_profiler_sees_the_blocks,
        forked_workers_read_and_allocate,
        forked_workers_allocate_beside_a_managed_parent,
        managed_tensors_stay_within_the_budget,
        a_managed_tensor_sleeps_alone_and_wakes,
        managed_tensors_are_saved_without_privilege,
        an_allocations_tensor_is_saved_without_privilege,
        a_child_allocates_beside_the_managed_tensors_that_it_inherited,
        a_bad_budget_fails_a_managed_install,
        an_allocator_of_higher_priority_is_reported,
    ],
)
def test_scenario(isolated, scenario):
    isolated(scenario)


def test_tensors_are_used_and_freed_during_exit():
    program = """
        import atexit, torch
        from memx import ram

        atexit.register(lambda: print(int((plain + managed).sum())))
        ram.install()
        plain = torch.ones(2**20)
        ram.install(managed=True)
        managed = torch.ones(2**20)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert subprocess.check_output(command, text=True, timeout=120) == f"{2**21}\n"
