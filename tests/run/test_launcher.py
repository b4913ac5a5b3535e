"""The command memx-run, on small programs."""

import fcntl
import hashlib
import os
import pty
import random
import select
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from documents import examples
from launching import MIB, ROOT, Report, environment, pack, run, under, wait_until

PRELOAD = ROOT / "build/dev/lib/libmemx_preload.so"
PYTHON = [sys.executable, "-S", "-c"]
HASH_MAPPED = """
import hashlib, mmap, sys
with open(sys.argv[1], "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
print(hashlib.sha256(mapped).hexdigest(), flush=True)
"""
both_ways = pytest.mark.parametrize("options", [[], ["--report"]], ids=["exec", "report"])


@pytest.fixture(scope="module")
def model(disk):
    path = disk / "weights"
    safetensors.numpy.save_file(
        {"w": np.random.default_rng(1).integers(256, size=80 * MIB, dtype="u1")}, path
    )
    return path


@pytest.fixture(scope="module")
def capsule(model):
    return pack(model, model.with_name("packed.memx"))


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def start(*command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        list(map(str, command)), env=environment(), text=True, **pipes | options
    )


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


@pytest.mark.parametrize("faults", ["auto", "signal"])
@pytest.mark.parametrize("source", ["model", "capsule"])
def test_a_grandchild_reads_a_model_inside_the_budget(request, model, source, faults):
    path = request.getfixturevalue(source)
    shell = ["sh", "-c", '"$@"; true', "sh"]
    result = run(*under(16), *shell, *PYTHON, HASH_MAPPED, path, MEMX_FAULTS=faults)
    assert result.stdout.strip() == digest(model)
    report = Report.of(result.stderr)
    assert [name.partition(":")[0] for name in report.managed] == [str(path)]
    assert report.read >= 80 * MIB and report.peak_rss < 48 * MIB
    assert "of a budget of 16.0 MiB" in result.stderr and "stalled" in result.stderr


def test_another_kind_of_file_is_managed_only_if_it_is_named(disk):
    data = disk / "model.onnx.data"
    data.write_bytes(random.Random(2).randbytes(64 * MIB))
    unnamed = run(*under(16), *PYTHON, HASH_MAPPED, data)
    assert "--model" in unnamed.stderr and Report.of(unnamed.stderr).peak_rss > 64 * MIB
    named = run(
        *under(16, "--model", data.name), "env", "-C/", *PYTHON, HASH_MAPPED, data, cwd=disk
    )
    assert named.stdout == unnamed.stdout and Report.of(named.stderr).peak_rss < 48 * MIB


@pytest.mark.parametrize(
    "line",
    [
        "sha256sum <$0",
        "cat $0 | sha256sum",
        "cat /dev/stdin <$0 | sha256sum",
        "cd /dev; sha256sum stdin <$0",
        "cp $0 copy && sha256sum <copy && rm -f copy",
        "exec 5<$0; head -c 9 <&5 >front; cat front - <&5 | sha256sum",
    ],
)
def test_ordinary_tools_see_the_file_in_a_capsule(model, capsule, disk, line):
    result = run("memx-run", "sh", "-c", line, capsule, cwd=disk)
    assert result.stdout.split()[0] == digest(model)
    assert "ordinary memory" not in result.stderr


def test_a_capsule_of_another_name_stands_in_if_it_is_an_argument(model, capsule):
    other = capsule.with_name("model.capsule")
    os.link(capsule, other)
    assert run("memx-run", "sha256sum", other).stdout.split()[0] == digest(model)


def test_a_capsule_stands_in_behind_a_link_that_the_program_resolves(model, capsule):
    os.link(capsule, capsule.with_name("0a1b2c"))
    link = capsule.with_name("link.memx")
    link.symlink_to("0a1b2c")
    result = run("memx-run", "sh", "-c", 'sha256sum <"$(realpath "$0")"', link)
    assert result.stdout.split()[0] == digest(model)


def test_a_program_can_reopen_its_standard_input_when_that_is_a_capsule(capsule, tmp_path):
    (tmp_path / "lines").write_text("a\na\nb\n")
    result = run("memx-run", "sh", "-c", 'uniq lines <"$0"', capsule, cwd=tmp_path)
    assert result.stdout == "a\nb\n"


def test_a_path_too_long_to_be_inherited_is_named_and_otherwise_works(model, capsule):
    far = capsule.with_name("x" * 240 + ".memx")
    os.link(capsule, far)
    assert run("memx-run", "sha256sum", far).stdout.split()[0] == digest(model)
    said = run("memx-run", "sh", "-c", 'sha256sum <"$0"', far, status=1).stderr
    assert "too long for its descriptor to be inherited" in said


def test_only_an_option_for_a_model_is_led_into_a_capsule_of_several_files(disk):
    folder = disk / "several"
    folder.mkdir()
    name = b"w"
    tensor = struct.pack("<Q1sIQIQ", len(name), name, 1, 8, 0, 0)
    header = b"GGUF" + struct.pack("<IQQ", 3, 1, 0) + tensor
    (folder / "model.gguf").write_bytes(header.ljust(64, b"\0") + bytes(32))
    (folder / "README.md").write_text("text")
    several = pack(folder, disk / "several.memx")
    words = run("memx-run", "echo", several, "-m", several, f"--model={several}").stdout.split()
    assert words == [str(several), "-m", f"{several}/model.gguf", f"--model={several}/model.gguf"]


def test_a_program_that_uses_memx_gets_the_capsule_itself(capsule):
    run("memx-run", "memx-capsule", "verify", capsule)


@both_ways
def test_arguments_and_input_reach_the_command(options):
    words = ["", "two words", "--", "--budget", "--help", "-m=\n", "\udcff"]
    program = "import sys; print(ascii((sys.argv[1:], input())))"
    process = start("memx-run", *options, "--budget", "1G", *PYTHON, program, *words)
    assert process.communicate("typed\n", 60)[0].strip() == ascii((words, "typed"))


@both_ways
def test_the_exit_status_is_the_commands(options, tmp_path):
    run("memx-run", *options, "--", "sh", "-c", "exit 42", status=42)
    run("memx-run", *options, "--", "sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)
    assert "absent" in run("memx-run", *options, "--", "absent", status=127).stderr
    assert "denied" in run("memx-run", *options, "--", tmp_path, status=126).stderr


@both_ways
def test_signal_masks_and_descriptors_are_as_they_would_be(options):
    before = (
        "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN);"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]);"
        "os.execvp(sys.argv[1], sys.argv[1:])"
    )
    for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        expected = run(*PYTHON, before, *command).stdout
        assert run(*PYTHON, before, "memx-run", *options, *command).stdout == expected


@both_ways
def test_signals_reach_the_command(options):
    program = (
        "import os, signal, time; signal.signal(signal.SIGHUP, lambda *_: os.write(1, b'hup\\n'));"
        "print(os.getpid(), flush=True); time.sleep(60)"
    )
    process = start("memx-run", *options, *PYTHON, program, process_group=0)
    command = int(process.stdout.readline())
    process.send_signal(signal.SIGHUP)
    assert process.stdout.readline() == "hup\n"
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: state_of(process.pid) == state_of(command) == "T")
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: state_of(command) != "T")
    process.kill()
    # The pipe ends only if the command has gone too.
    assert process.communicate(timeout=30)[0] == ""


@both_ways
def test_the_command_has_the_terminal_and_one_interrupt_from_it(options):
    program = (
        "import signal, os; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]);"
        "print('ready', os.tcgetpgrp(0) == os.getpgrp(), flush=True);"
        "signal.sigwait([signal.SIGINT]); print('again', signal.sigtimedwait([signal.SIGINT], .3))"
    )
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "memx-run", *options, *PYTHON, program]
    process = start(*command, stdin=theirs, stdout=theirs)

    def read_line():
        text = b""
        while not text.endswith(b"\n"):
            assert select.select([ours], [], [], 60)[0]
            text += os.read(ours, 1)
        return text

    assert b"ready True" in read_line()
    os.write(ours, b"\x03")
    assert b"again None" in read_line()
    assert process.wait(60) == 0


def test_the_terminal_reaches_a_command_that_has_left_the_process_group():
    program = "import os, time; os.setpgid(0, 0); print('ready', flush=True); time.sleep(600)"
    ours, theirs = pty.openpty()
    process = start("setsid", "--ctty", "memx-run", "--report", *PYTHON, program, stdin=theirs)
    assert process.stdout.readline() == "ready\n"
    os.write(ours, b"\x03")
    assert process.wait(60) == -signal.SIGINT


def test_the_job_stops_when_the_command_stops_itself_on_request():
    program = (
        "import os, signal, time;"
        "signal.signal(signal.SIGTSTP, lambda *_: os.kill(os.getpid(), signal.SIGSTOP));"
        "print(flush=True); time.sleep(600)"
    )
    process = start("memx-run", "--report", *PYTHON, program, process_group=0)
    process.stdout.readline()
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: state_of(process.pid) == "T")
    process.kill()
    process.communicate(timeout=30)


def test_memx_top_sees_the_command_and_a_killed_one_is_reported(model):
    process = start(*under(32), *PYTHON, HASH_MAPPED + "input()", model)
    process.stdout.readline()
    wait_until(lambda: str(model) in run("memx-top", "--json").stdout)
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM
    errors = process.stderr.read()
    assert Report.of(errors).managed == [str(model)] and "as last seen" in errors


def variables(*options, **given):
    result = run("memx-run", *options, "sh", "-c", "env", *given.pop("arguments", []), **given)
    lines = result.stdout.splitlines()
    return sorted(line for line in lines if line.startswith(("LLAMA_", "OMP_WAIT"))), result.stderr


def test_it_sets_llama_cpps_variables_unless_the_user_has_and_says_so():
    found, said = variables()
    assert found == ["LLAMA_ARG_LOAD_MODE=mmap", "LLAMA_ARG_MMAP=1", "LLAMA_ARG_REPACK=0"]
    assert all(each in said for each in found)
    found, said = variables(LLAMA_ARG_NO_MMAP="1")
    assert found == ["LLAMA_ARG_NO_MMAP=1", "LLAMA_ARG_REPACK=0"] and "MMAP" not in said
    given = {"LLAMA_ARG_LOAD_MODE": "dio", "LLAMA_ARG_REPACK": "1"}
    assert variables(**given) == (["LLAMA_ARG_LOAD_MODE=dio", "LLAMA_ARG_REPACK=1"], "")
    assert variables(MEMX_LOG="error")[1] == ""


def test_openmp_is_kept_from_spinning_only_for_a_model_that_does_not_fit(model, capsule):
    passive = "OMP_WAIT_POLICY=passive"
    for path in (model, capsule):
        found, said = variables("--budget=32MiB", arguments=[path])
        assert passive in found and passive in said
        assert passive not in variables("--budget=100MiB", arguments=[path])[0]
    assert passive not in variables("--budget=32MiB", arguments=[model], GOMP_SPINCOUNT="9")[0]


@pytest.mark.parametrize(
    ("words", "given", "cause"),
    [
        ([], {}, "no command"),
        (["--budget", "lots", "true"], {}, "lots"),
        (["--budget", "1MiB", "true"], {}, "minimum of 16"),
        (["--bduget=1G", "true"], {}, "--bduget"),
        (["--model", "absent.bin", "true"], {}, "absent.bin"),
        (["true"], {"MEMX_FAULTS": "magic"}, "MEMX_FAULTS"),
        (["true"], {"MEMX_GUARD": "off"}, "MEMX_GUARD"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_run(words, given, cause):
    assert cause in run("memx-run", *words, status=125, **given).stderr


def compile_program(path, *flags, more=""):
    path.with_suffix(".c").write_text(f"{more}\nint main(void) {{ return 7; }}\n")
    run("cc", path.with_suffix(".c"), "-o", path, *flags)
    return path


def test_a_static_or_go_program_is_named_as_such_and_still_runs(tmp_path):
    static = compile_program(tmp_path / "static", "-static")
    assert "linked statically" in run("memx-run", static, status=7).stderr
    script = tmp_path / "script"
    script.write_text("#!/usr/bin/env static\n")
    script.chmod(0o755)
    said = run("memx-run", "script", status=7, PATH=f"{tmp_path}:{os.environ['PATH']}").stderr
    assert f"{static} is linked statically" in said
    # The section that Go's linker writes.
    mark = '__attribute__((section(".go.buildinfo"))) char mark[] = "Go";'
    go = compile_program(tmp_path / "go", more=mark)
    assert "Go program" in run("memx-run", go, status=7).stderr
    musl = compile_program(tmp_path / "other", "-Wl,--dynamic-linker=/absent/ld-musl-x86_64.so.1")
    assert "uses musl" in run("memx-run", musl, status=127).stderr
    plain = compile_program(tmp_path / "plain")
    assert "outside the budget" not in run("memx-run", plain, status=7).stderr


def test_a_program_with_address_sanitizer_starts(tmp_path):
    program = compile_program(tmp_path / "sanitized", "-fsanitize=address")
    run("memx-run", program, status=7, ASAN_OPTIONS="detect_leaks=0")


def test_a_setuid_program_is_named_as_such(disk):
    program = compile_program(disk / "setuid")
    try:
        os.chown(program, 65534, 65534)
    except OSError:
        pytest.skip("giving a file away needs root")
    program.chmod(0o4755)
    assert "setuid" in run("memx-run", program, status=7).stderr.replace(str(program), "")


@pytest.mark.parametrize("source", ["model", "capsule"])
def test_a_program_that_reads_its_model_into_memory_is_told(request, source):
    path = request.getfixturevalue(source)
    whole = "import sys; open(sys.argv[1], 'rb').read()"
    assert run("memx-run", *PYTHON, whole, path).stderr.count("into ordinary memory") == 1
    for engine in ("auto", "pread"):
        mapped = run("memx-run", *PYTHON, HASH_MAPPED, path, MEMX_IO=engine)
        assert "ordinary memory" not in mapped.stderr


def test_a_model_that_is_open_for_writing_is_left_to_the_kernel_and_changed(model, disk):
    copy = shutil.copy(model, disk / "edited")
    edit = "import mmap, sys; f = open(sys.argv[1], 'r+b'); mmap.mmap(f.fileno(), 0)[-2:] = b'ok'"
    assert "opened it for writing" in run("memx-run", *PYTHON, edit, copy).stderr
    assert copy.read_bytes() == model.read_bytes()[:-2] + b"ok"


def test_a_model_that_has_a_writer_is_left_to_the_kernel_and_shows_the_writes(model, disk):
    program = """
import mmap, os, sys
writer = os.open(sys.argv[1], os.O_WRONLY)
mapped = mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, prot=mmap.PROT_READ)
before = mapped[-2:]
os.pwrite(writer, b"ok", len(mapped) - 2)
print(mapped[-2:].decode())
"""
    result = run("memx-run", *PYTHON, program, shutil.copy(model, disk / "written"))
    assert result.stdout == "ok\n" and "opened it for writing" in result.stderr


def test_mapping_a_model_keeps_the_programs_lock_on_it(model):
    program = """
import fcntl, mmap, os, sys
file = open(sys.argv[1], "rb")
fcntl.lockf(file, fcntl.LOCK_SH)
mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
os.stat(sys.argv[1])
print(flush=True)
input()
"""
    process = start("memx-run", "--model", model, *PYTHON, program, model)
    process.stdout.readline()
    with model.open("r+b") as file, pytest.raises(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert "record lock" in process.communicate("\n", 60)[1]


def test_it_works_from_a_folder_with_spaces_and_beside_another_preload(model, tmp_path):
    folder = tmp_path / "two words"
    folder.mkdir()
    for file in (shutil.which("memx-run"), PRELOAD, PRELOAD.with_name("libmemx_runtime.so.0")):
        shutil.copy(file, folder)
    program = HASH_MAPPED + "assert 'libresolv' in open('/proc/self/maps').read()"
    command = [folder / "memx-run", "--report", *PYTHON, program, model]
    assert Report.of(run(*command, LD_PRELOAD="libresolv.so.2").stderr).managed == [str(model)]
    (folder / PRELOAD.name).unlink()
    assert PRELOAD.name in run(*command, status=125).stderr


def test_a_process_without_a_model_loads_nothing_but_the_c_library():
    def libraries(*launcher):
        lines = run(*launcher, "cat", "/proc/self/maps").stdout.splitlines()
        return {line.rpartition("/")[2] for line in lines if ".so" in line}

    assert libraries("memx-run") - libraries() == {PRELOAD.name}


def test_the_manual_has_every_option():
    manual = (ROOT / "tools/memx-run/memx-run.1").read_text().replace("\\-", "-")
    words = run("memx-run", "--help").stdout.replace(",", " ").split()
    options = {word for word in words if word.startswith("--")}
    assert "--report" in options and all(option in manual for option in options)


def test_the_manuals_example_reads_a_named_file_inside_its_budget(disk):
    (command,) = examples("docs/memx-run.md", "sh")
    weights = disk / "weights.bin"
    weights.write_bytes(random.Random(2).randbytes(96 * MIB))
    result = run("sh", "-c", command, cwd=disk)
    report = Report.of(result.stderr)
    assert result.stdout == f"{digest(weights)}\n"
    assert report.managed == [str(weights)] and report.peak_rss < 64 * MIB
