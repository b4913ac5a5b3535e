"""What the wheel holds, and how it gets on with other code in a process."""

import os
import platform
import re
import sysconfig
import zipfile
from pathlib import Path

import pytest
from documents import ROOT
from installing import example, follow, run

RUNTIME, PRELOAD = "libmemx_runtime.so.0", "libmemx_preload.so"
TOOLS = [path.name for path in ROOT.glob("tools/memx-*")]

EXTENSION = """
#include <memx.h>
#include <memx_runtime.h>
#include <stdexcept>

extern "C" uint64_t budget_after_a_failure() try {
  memx_model_t* model;
  if (memx_model_open("broken.safetensors", 0, &model) != 0) throw std::runtime_error("broken");
  return 0;
} catch (const std::runtime_error&) {
  memx_runtime_free(memx_runtime_malloc(1));
  memx_counters_t counters{sizeof counters};
  memx_get_counters(&counters);
  return counters.budget_bytes;
}
"""
BESIDE_THE_EXTENSION = """
import ctypes, memx
memx.set_budget("48MiB")
print(ctypes.CDLL("./extension.so").budget_after_a_failure())
"""
WITH_PYTORCH = """
import memx, torch, transformers
memx.ram.install()
before = memx.ram.ranges()
block = torch.ones(64 << 20, dtype=torch.uint8)
assert len(memx.ram.ranges()) == len(before) + 1

config = transformers.LlamaConfig(
    vocab_size=16384, hidden_size=512, intermediate_size=1024, num_hidden_layers=2
)
transformers.LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained("model")
plain = transformers.AutoModelForCausalLM.from_pretrained("model")
managed = memx.from_pretrained("model", budget="32MiB")
tokens = torch.arange(8)[None]
with torch.no_grad():
    assert torch.equal(managed(tokens).logits, plain(tokens).logits)
assert memx.stats().used_bytes > 0
print(memx.__file__)
"""


@pytest.fixture(scope="module")
def package(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder / "memx"


@pytest.fixture(scope="module")
def user(wheel, tmp_path_factory):
    """The folder of someone who has installed the wheel as the page says."""
    folder = tmp_path_factory.mktemp("user")
    (folder / "build").mkdir()
    (folder / "build/dist").symlink_to(wheel.parent)
    assert "memx runs here" in follow("doctor", cwd=folder).stdout
    return folder


def exports_of(binary):
    listing = run("nm", "-D", "--defined-only", binary, cwd=binary.parent).stdout
    # Those of type A name versions.
    return set(re.findall(r" [^A] (\S+)", listing))


def test_auditwheel_agrees_with_a_tag_for_every_python_and_this_glibc(wheel):
    tag = re.search(r"-py3-none-.*?(manylinux_2_(\d+)_\w+)", wheel.name)
    assert int(tag[2]) <= int(platform.libc_ver()[1].split(".")[1])
    if platform.libc_ver()[1] == "2.36":
        # A build on Debian 12 also serves Ubuntu 22.04 and RHEL 9.
        assert int(tag[2]) == 34
    verdict = run(os.environ["MEMX_TEST_AUDITWHEEL"], "show", wheel, cwd=ROOT).stdout
    assert f'consistent with the following platform tag: "{tag[1]}"' in " ".join(verdict.split())


@pytest.mark.parametrize("name", [RUNTIME, PRELOAD, *TOOLS])
def test_a_binary_needs_only_glibc_and_the_unwinder(package, name):
    table = run("readelf", "-d", name, cwd=package, LC_ALL="C").stdout
    needed = set(re.findall(r"Shared library: \[(?!ld-linux)(.*)\]", table))
    assert {"libc.so.6"} <= needed <= {"libc.so.6", "libm.so.6", "libgcc_s.so.1", RUNTIME}
    for path in re.findall(r"Library r\w*path: \[(.+)\]", table):
        assert path == "$ORIGIN"


def test_no_linked_in_library_shows_its_symbols(package):
    runtime = exports_of(package / RUNTIME)
    assert "memx_model_open@@MEMX_0.1" in runtime
    assert [name for name in runtime if not name.startswith("memx_")] == []
    foreign = re.compile(r"_Z|__cxa|__gxx|ZSTD|LZ4|XXH|io_uring|_nc_")
    for name in (PRELOAD, *TOOLS):
        assert list(filter(foreign.match, exports_of(package / name))) == [], name


def test_each_linked_in_library_has_its_notice(package):
    notices = {path.stem: path.read_bytes() for path in (package / "notices").iterdir()}
    (standard,) = (name for name in notices if name.startswith("libstdc++"))
    assert set(notices) == {standard, *example("text", "python3-venv").splitlines()[1].split()}
    for name, text in notices.items():
        assert text == Path("/usr/share/doc", name, "copyright").read_bytes()


def test_the_python_example_prints_what_it_says(user):
    code = example("python")
    assert f"# {run('venv/bin/python', '-c', code, cwd=user).stdout}" in code


def test_an_extension_shares_the_one_copy_and_keeps_its_own_exceptions(user, package):
    (user / "extension.cpp").write_text(EXTENSION)
    # Its header makes the JSON parser throw, inside memx.
    (user / "broken.safetensors").write_bytes((8).to_bytes(8, "little") + b'{"a":[[[')
    # The loader would find a second copy there.
    flags = ("-shared", "-fPIC", f"-I{ROOT}/lib/include", f"-Wl,-rpath,{package}")
    run("c++", *flags, "extension.cpp", package / RUNTIME, "-o", "extension.so", cwd=user)
    assert int(run("venv/bin/python", "-c", BESIDE_THE_EXTENSION, cwd=user).stdout) == 48 << 20


def test_the_extra_gives_equal_logits_and_the_allocator(user):
    # With the tests' own packages in sight, pip need not download gigabytes.
    (packages,) = user.glob("venv/lib/*/site-packages")
    own = sysconfig.get_path("purelib")
    (packages / "tests.pth").write_text(f"import site; site.addsitedir({own!a})\n")
    assert "accelerate" in follow("[transformers]", cwd=user).stdout
    # An empty cache, so that the allocator's shim is compiled from the wheel's copy.
    result = run("venv/bin/python", "-c", WITH_PYTORCH, cwd=user, XDG_CACHE_HOME=user / "cache")
    assert result.stdout.startswith(str(packages))
