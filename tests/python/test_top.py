"""memx-top's printed output, from real processes."""

import json
import os
import re
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from watching import MIB, NASTY_NAME, Subject, eventually, need, run_top, write_capsule

from memx._native import library

MODEL_SIZE = 96 * MIB
BUILT_TESTS = Path(library.PATH).parents[1] / "tests"


@pytest.fixture(scope="module")
def capsule(tmp_path_factory):
    return write_capsule(tmp_path_factory.mktemp("top"), MODEL_SIZE)


@pytest.fixture
def subject():
    with Subject() as started:
        yield started


@pytest.fixture
def small(subject):
    subject.do("context = runtime.create_context('small'); allocate(context, MIB, MIB)")
    return subject


def area(process, name):
    found = [area for area in process["areas"] if area["name"] == name]
    assert len(found) == 1, process["areas"]
    return found[0]


def test_every_counter_of_the_c_api_is_the_same(subject, capsule):
    subject.load(capsule, "32MiB")
    subject.do("context = runtime.create_context('kv'); allocate(context, 48 * MIB, 40 * MIB)")
    subject.do("[tensor.view(np.uint8).max() for tensor in model.values()]")

    def compare():
        seen, counters = subject.seen(), subject.ask("counters()")
        assert {name: seen[name] for name in counters} == counters
        assert seen["logical"]["resident_bytes"] == counters["resident_bytes"]
        return seen

    seen = eventually(compare)
    assert min(seen["faults"], seen["disk_read_bytes"], seen["spilled_bytes"]) > 0
    places = ("resident", "pool", "disk", "untouched")
    assert sum(seen["logical"][f"{place}_bytes"] for place in places) == MODEL_SIZE + 48 * MIB
    assert seen["logical"]["untouched_bytes"] == 8 * MIB
    assert seen["command"].endswith("top_subject.py")
    stored = MODEL_SIZE / capsule.stat().st_size
    assert area(seen, str(capsule))["logical"]["compression_ratio"] == pytest.approx(stored, 0.02)


def test_a_context_has_its_quota_and_its_map_and_spilling_leaves_its_ratio(subject):
    subject.do("""
context = runtime.create_context('kv')
context.set_quota(20 * MIB)
allocation = allocate(context, 16 * MIB, 12 * MIB)
context.update_tensor_flags_range(allocation, 0, 4 * MIB, c.MEMX_TENSOR_FLAG_HOT)
context.force_compress_range(allocation, 4 * MIB, 8 * MIB)
try:
    context.malloc(8 * MIB)
except MemoryError:
    pass
""")

    def once_mapped(expected):
        def look():
            kv = area(subject.seen(), "kv")
            assert kv["map"] == expected
            return kv

        return eventually(look)

    kv = once_mapped("#" * 32 + "=" * 64 + "." * 32)
    stats = subject.ask("[getattr(context.stats(), f) for f in ('bytes_in_use', 'quota_bytes')]")
    assert [kv["size_bytes"], kv["quota_bytes"]] == stats == [16 * MIB, 20 * MIB]
    assert (kv["allocations"], kv["quota_refusals"]) == (1, 1)
    in_pool = kv["logical"]["compression_ratio"]
    assert 1.4 < in_pool < 1.55
    seen = subject.seen()
    # There are no nodes where memory policies are refused.
    if seen["pool_nodes"]:
        assert sum(node["bytes"] for node in seen["pool_nodes"]) == seen["pool_bytes"] > 0

    subject.do("assert runtime.lib.memx_context_sleep(context.handle, 1) == 0")
    on_disk = once_mapped("-" * 96 + "." * 32)["logical"]
    assert on_disk["compression_ratio"] == pytest.approx(in_pool, 0.01)
    assert on_disk["encoded_bytes"] == subject.ask("counters()")["spilled_bytes"]


@pytest.mark.parametrize("kinds", ["model", "heap", "model and heap"])
def test_the_budget_in_the_diagnosis_ends_the_stall(subject, capsule, kinds):
    subject.do("memx.set_budget('24MiB'); arrays = []")
    if "model" in kinds:
        subject.load(capsule, None)
        subject.do("arrays += model.values()")
    if "heap" in kinds:
        subject.do("""
context = runtime.create_context('kv')
allocation = allocate(context, 200 * MIB, 48 * MIB)
arrays.append(np.frombuffer(allocation.buffer(), np.uint8)[: 48 * MIB])
""")
    subject.do("reader = keep_reading(arrays)")
    size = ("model" in kinds) * MODEL_SIZE + ("heap" in kinds) * 48 * MIB

    def diagnosed():
        seen = subject.seen(0.5)
        form = r"waiting (on|for) \w+ \d+% of the time: a budget of (\d+) MiB would end that"
        assert (match := re.fullmatch(form, seen["diagnosis"])), seen["diagnosis"]
        spare = (100 if "heap" in kinds else 24) * MIB
        assert size < int(match[2]) * MIB == seen["sufficient_budget_bytes"] < size + spare
        assert 0 < seen["rates"]["median_stall_seconds"] <= seen["rates"]["p99_stall_seconds"]
        assert seen["rates"]["read_bytes_per_second"] > 0
        return match[2]

    subject.do(f"memx.set_budget('{eventually(diagnosed)} MiB')")

    def cured():
        before = subject.ask("passes")
        seen = subject.seen(0.5)
        assert seen["rates"]["stalled_share"] == seen["rates"]["faults_per_second"] == 0
        assert seen["logical"]["resident_bytes"] == size
        assert subject.ask("passes") > before + 1

    eventually(cured)


def test_the_rates_add_up_to_the_counters(subject, capsule):
    subject.load(capsule, "32MiB")
    before = subject.seen()
    # Whenever memx-top takes its first sample, it has done so when it sleeps.
    command = ["memx-top", "--json", "-i", "4", "-p", str(subject.pid)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as top:

        def asleep():
            assert "(memx-top) S" in Path(f"/proc/{top.pid}/stat").read_text()

        eventually(asleep)
        subject.do("[tensor.view(np.uint8).max() for tensor in model.values()]")
        (seen,) = json.load(top.stdout)["processes"]
    rates = seen["rates"]
    assert before["faults"] == 0 < seen["faults"] <= subject.ask("counters()")["faults"]
    for rate, total in [
        ("faults_per_second", seen["faults"]),
        ("read_bytes_per_second", seen["disk_read_bytes"]),
        ("stalled_share", seen["waiting_nanoseconds"] / 1e9),
    ]:
        assert rates[rate] * rates["seconds"] == pytest.approx(total)


def test_without_arguments_it_finds_processes_and_in_a_pipe_prints_once(small):
    def look():
        text = run_top().stdout
        assert re.search(rf"^ +{small.pid} python", text, re.MULTILINE), text
        assert re.search(r"^context +small +1\.0 MiB$", text, re.MULTILINE), text
        return text

    text = eventually(look)
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) == 80
    assert run_top("--once", "-i", 0.1, env={"LC_ALL": "C"}).stdout.isascii()


def test_names_stay_text(subject):
    subject.do(f"""
contexts = [runtime.create_context({NASTY_NAME!r}) for _ in range(2)]
import ctypes
handle = ctypes.c_void_p()
runtime.lib.memx_runtime_context_create(b'bad \\xff', ctypes.byref(handle))
open('/proc/self/comm', 'wb').write(b'a"\\\\\\n\\x1b[1m\\xff')
""")

    def look():
        seen = subject.seen()
        assert [area["name"] for area in seen["areas"]] == [NASTY_NAME] * 2 + ["bad \ufffd"]
        assert seen["name"] == 'a"\\\n\x1b[1m\ufffd'

    eventually(look)
    for mode in ("--once", "--json", "--prometheus"):
        text = run_top(mode, "-i", 0.1, "-p", subject.pid).stdout
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)
    shown = r"kv \"1\"\\ \\x1b[2J\\x1b]0;owned\\x07\\x0a\\xe2\\x80\\xae\\xc2\\x9b31m 模型"
    assert f'name="{shown}",index="1"' in text


def check_metrics(text):
    command = [need("promtool"), "check", "metrics"]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


def test_promtool_accepts_the_metrics_and_they_are_the_counters(subject, capsule):
    subject.load(capsule, "32MiB")
    subject.do(f"contexts = [runtime.create_context({NASTY_NAME!r}) for _ in range(2)]")
    subject.do("[tensor.view(np.uint8).max() for tensor in model.values()]")

    def look():
        text = run_top("--prometheus", "-p", subject.pid).stdout
        lines = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
        assert len(dict(lines)) == len(lines), "a series repeats"
        last = {series.split("{")[0]: float(value) for series, value in lines}
        counters = subject.ask("counters()")
        assert last["memx_faults_total"] == counters["faults"]
        assert last["memx_used_bytes"] == counters["used_bytes"]
        assert last["memx_stall_duration_seconds_sum"] == counters["stall_nanoseconds"] / 1e9
        assert 0 < last["memx_stall_duration_seconds_count"] <= counters["faults"]
        assert "memx_area_quota_bytes" in last
        return text

    text = eventually(look)
    result = check_metrics(text)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    assert check_metrics(text.replace('\\"', '"')).returncode != 0


@pytest.mark.parametrize(
    ("offset", "change", "reason"),
    [(8, 1 << 8, "version 259"), (16, 1, "torn"), (400, 1, "damaged")],
)
def test_a_bad_block_is_skipped_with_a_note(small, offset, change, reason):
    def copy():
        small.seen()
        block = small.block().read_bytes()
        assert block[16] % 2 == 0 and block == small.block().read_bytes()
        return bytearray(block)

    block = eventually(copy)
    struct.pack_into("I", block, offset, struct.unpack_from("I", block, offset)[0] ^ change)
    with Subject() as holder:
        holder.do("import os; fd = os.memfd_create('memx-watch')")
        holder.do(f"os.write(fd, bytes.fromhex('{block.hex()}'))")
        report = json.loads(run_top("--json", "-i", 0.1).stdout)
        assert small.pid in [process["pid"] for process in report["processes"]]
        (note,) = [note for note in report["skipped"] if note["pid"] == holder.pid]
        assert reason in note["reason"]
        assert f"skipped {holder.pid} (" in run_top("-i", 0.1).stdout
        assert reason in run_top("--prometheus").stderr


def test_holding_the_block_of_another_process_does_not_count(small):
    small.seen()
    with Subject() as holder:
        holder.do(f"file = open({str(small.block())!r}, 'rb')")
        report = json.loads(run_top("--json", "-p", holder.pid, code=1).stdout)
    assert report["processes"] == report["skipped"] == []


def fork_a_child(subject, work):
    """Returns its pid once it has done that. It lives as long as its parent."""
    subject.do(f"""
import os
done, alive = os.pipe(), os.pipe()
if (child := os.fork()) == 0:
    os.close(alive[1])
    {work}
    os.write(done[1], b'.')
    os.read(alive[0], 1)
    os._exit(0)
os.close(done[1])
assert os.read(done[0], 1)
""")
    return subject.ask("child")


def test_a_forked_child_lets_go_of_the_block_of_its_parent(small):
    child = fork_a_child(small, "pass")
    assert "memx-watch" in Path(f"/proc/{small.pid}/maps").read_text()
    assert "memx-watch" not in Path(f"/proc/{child}/maps").read_text()
    assert not [fd for fd in Path(f"/proc/{child}/fd").iterdir() if "memx-watch" in os.readlink(fd)]
    assert small.seen()["state"] == "live"


def test_a_forked_child_that_uses_memx_has_figures_of_its_own(small):
    child = fork_a_child(small, "allocate(runtime.create_context('young'), 2 * MIB, MIB)")

    def look():
        (seen,) = json.loads(run_top("--json", "-i", 0.1, "-p", child).stdout)["processes"]
        assert seen["managed_bytes"] == 3 * MIB
        assert area(seen, "young")["logical"]["untouched_bytes"] == MIB

    eventually(look)
    eventually(lambda: area(small.seen(), "small"))
    assert [area["name"] for area in small.seen()["areas"]] == ["small"]


def test_a_child_that_cannot_resume_shows_its_vbar_and_not_the_lost_model(capsule):
    with Subject({"LD_LIBRARY_PATH": str(BUILT_TESTS / "gpu/fake")}) as subject:
        subject.load(capsule, "32MiB")
        subject.do("""
import resource
from ctypes import byref, c_uint64, c_void_p
def start_afresh():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    assert runtime.lib.memx_set_budget(c_uint64(0)) != 0
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    size = c_uint64(2 * MIB)
    assert runtime.lib.memx_vbar_create(0, size, size, b'own', byref(c_void_p())) == 0
""")
        child = fork_a_child(subject, "start_afresh()")

        def look():
            (seen,) = json.loads(run_top("--json", "-i", 0.1, "-p", child).stdout)["processes"]
            assert area(seen, "own")["kind"] == "vbar"
            return seen

        assert [area["name"] for area in eventually(look)["areas"]] == ["own"]


def test_a_stopped_process_is_shown_as_such_and_a_killed_one_is_gone(small):
    small.seen()
    block = small.block()
    small.process.send_signal(signal.SIGSTOP)

    def stopped():
        seen = small.seen()
        assert (seen["state"], seen["rates"]) == ("stopped", None)

    eventually(stopped)
    small.process.kill()
    small.process.wait()
    assert not block.exists()
    assert f"no figures from process {small.pid}" in run_top("-p", small.pid, code=1).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="becoming another user needs root")
def test_another_user_sees_nothing(small):
    small.seen()
    # Through a descriptor, since the build folder may be closed to that user.
    with open(shutil.which("memx-top"), "rb") as program:
        fd = program.fileno()
        as_nobody = {"executable": f"/proc/self/fd/{fd}", "pass_fds": [fd], "user": 65534}
        report = json.loads(run_top("--json", "-i", 0.1, **as_nobody).stdout)
    assert small.pid not in [entry["pid"] for entry in report["processes"] + report["skipped"]]
    assert report["machine"]["memory"]["total_bytes"] > 0


def test_a_process_that_cannot_publish_works_all_the_same(subject):
    subject.do("""
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
allocate(runtime.create_context('unseen'), MIB, MIB)
""")
    assert subject.ask("counters()")["managed_bytes"] == MIB
    run_top("-p", subject.pid, code=1)


def test_vbars_have_their_priority_watermark_pins_and_map():
    with Subject({"LD_LIBRARY_PATH": str(BUILT_TESTS / "gpu/fake")}) as subject:
        subject.do("""
from ctypes import byref, c_size_t, c_uint64, c_void_p
lib, page = runtime.lib, 2 * MIB
def create(name):
    vbar, base = c_void_p(), c_uint64()
    assert lib.memx_vbar_create(0, c_uint64(8 * page), c_uint64(page), name, byref(vbar)) == 0
    assert lib.memx_vbar_alloc(vbar, c_uint64(8 * page), byref(base)) == 0
    return vbar, base.value
(unet, base), _ = create(b'unet'), create(b'vae')
def pages(first, count):
    return unet, c_uint64(base + first * page), c_uint64(count * page)
assert lib.memx_vbar_fault(*pages(0, 4), None, c_size_t()) == 0
assert lib.memx_vbar_unpin(*pages(0, 4), None) == 0
assert lib.memx_vbar_fault(*pages(1, 1), None, c_size_t()) == 0
assert lib.memx_vbar_set_watermark(unet, c_uint64(6 * page)) == 0
""")
        assert subject.seen()["fault_backend"] == ""
        subject.do("assert lib.memx_gpu_alloc_pinned(0, c_size_t(4 * MIB), byref(c_void_p())) == 0")

        def look():
            assert subject.ask("lib.memx_vbar_fault(*pages(7, 1), None, c_size_t())") == -1
            seen = subject.seen()
            unet = area(seen, "unet")
            assert (unet["map"], unet["priority"]) == ("#@##....", 1)
            assert (unet["watermark_bytes"], unet["pinned_bytes"]) == (12 * MIB, 2 * MIB)
            assert area(seen, "vae")["priority"] == 0
            assert seen["pinned_bytes"] == subject.ask("counters()")["pinned_bytes"] >= 4 * MIB
            assert seen["diagnosis"] == (
                "100% of its VBAR faults find no room on the GPU: 4.0 MiB is above the watermarks"
            )

        eventually(look)
        result = check_metrics(run_top("--prometheus", "-p", subject.pid).stdout)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_gpus_come_from_nvml():
    fake = {"LD_LIBRARY_PATH": str(BUILT_TESTS / "tools/memx-top")}
    gpus = json.loads(run_top("--json", "-i", 0.1, env=fake).stdout)["machine"]["gpus"]
    assert gpus == [
        {"id": 0, "name": "Fake 0", "total_bytes": 80 << 30, "used_bytes": 12 << 30},
        {"id": 2, "name": "Fake 2", "total_bytes": 80 << 30, "used_bytes": 14 << 30},
    ]
    assert re.search("GPU 2 .* 14 GiB of 80 GiB", run_top("-i", 0.1, env=fake).stdout)
    without_driver = run_top("--prometheus", env=fake | {"FAKE_NVML_HAS_NO_DRIVER": "1"})
    assert 'scope="gpu"' not in without_driver.stdout


@pytest.mark.parametrize(
    "arguments", ["--frob", "--json --prometheus", "-i 0", "-i nan", "-i soon", "-p me", "stray"]
)
def test_wrong_usage_is_one_line_and_exit_code_2(arguments):
    result = run_top(*arguments.split(), code=2)
    assert result.stdout == ""
    assert re.fullmatch("memx-top: .+\n", result.stderr)


def test_a_full_disk_is_a_failure():
    with open("/dev/full", "w") as full:
        result = subprocess.run(["memx-top", "--prometheus"], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert b"cannot write to standard output" in result.stderr


def test_the_manual_has_every_option():
    manual = (Path(__file__).parents[2] / "tools/memx-top/memx-top.1").read_text()
    options = set(re.findall(r"--\w+", run_top("--help").stdout))
    assert options == set(re.findall(r"--\w+", manual.replace("\\-", "-"))) != set()
