"""Runs the examples of the reference pages as they are written, and checks their lists of names."""

import dataclasses
import json
import os
import re
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from documents import ROOT, examples, run
from fake_gpu import FAKE
from watching import Subject

import memx
from memx._native import library

MIB = 1 << 20
EMBEDDINGS = "model.embed_tokens.weight"
COMPILERS = {"c": ["cc", "-std=c11"], "cpp": ["c++", "-std=c++20"]}


def output_of(page, language, folder):
    """What the page's one program prints."""
    (example,) = examples(f"docs/{page}", language)
    if language == "python":
        return run(sys.executable, "-c", example, cwd=folder)
    source = folder / f"example.{language}"
    source.write_text(example)
    memx_flags = [f"-I{ROOT}/lib/include", library.PATH, f"-Wl,-rpath,{library.PATH.parent}"]
    run(*COMPILERS[language], "-Wall", "-Werror", source, *memx_flags, "-o", "example", cwd=folder)
    return run("./example", cwd=folder)


def text_of(path):
    return (ROOT / path).read_text("utf-8")


def unmentioned(names, page):
    names, words = set(names), set(re.findall(r"`([\w-]+)`", text_of(f"docs/{page}")))
    assert names
    return names - words


@pytest.fixture
def matrix(tmp_path):
    """Saved as a model. Its values are whole, so a row has the same sum in any order."""
    values = np.random.default_rng(1).integers(-8, 9, (1024, 512))
    weight = torch.from_numpy(values).bfloat16()
    safetensors.torch.save_file({EMBEDDINGS: weight}, tmp_path / "model.safetensors")
    return weight


@pytest.mark.parametrize(
    ("page", "language"),
    [("allocator.md", "cpp"), ("python-runtime.md", "python"), ("ram.md", "python")],
)
def test_an_example_prints_what_its_page_shows(page, language, tmp_path):
    assert [output_of(page, language, tmp_path)] == examples(f"docs/{page}", "text")


def test_the_c_example_lists_the_tensors_and_the_budget(matrix, tmp_path):
    tensor, memory = output_of("c-api.md", "c", tmp_path).splitlines()
    assert tensor == f"{EMBEDDINGS}: BF16, {matrix.nbytes} bytes"
    used, budget = map(int, re.fullmatch(r"(\d+) of (\d+) bytes used", memory).groups())
    assert 0 < used < budget == 64 * MIB


def test_the_multiply_example_adds_up_each_row(matrix, tmp_path):
    printed = [int(line, 16) for line in output_of("multiply.md", "c", tmp_path).split()]
    assert printed == matrix.float().sum(1).bfloat16().view(torch.uint16).tolist()


def test_the_runtime_example_compresses_every_page_and_keeps_the_bytes(tmp_path):
    printed = output_of("runtime-api.md", "c", tmp_path)
    assert printed == "1024 pages were compressed, and the last byte is still 7\n"


def test_the_gpu_example_runs_with_its_stand_ins_and_keeps_a_part_resident(tmp_path):
    loop, stand_ins = examples("docs/gpu.md", "python")
    program = stand_ins + loop + "print(vbar.loaded_size())"
    search = os.pathsep.join(filter(None, [str(FAKE.parent), os.getenv("LD_LIBRARY_PATH")]))
    printed = run(sys.executable, "-c", program, cwd=tmp_path, env={"LD_LIBRARY_PATH": search})
    assert printed == "0 1 2 3 " * 3 + f"{32 * MIB}\n"


@pytest.mark.usefixtures("matrix")
def test_the_settings_example_scans_under_its_variables(tmp_path):
    (example,) = examples("docs/settings.md", "sh")
    printed = run("sh", "-ec", example, cwd=tmp_path)
    assert re.search(r"^budget +512.0 MiB\nusing .* pread\npass 1 .*\npass 2 ", printed, re.M)


@pytest.mark.usefixtures("matrix")
def test_the_memx_top_commands_show_a_process_under_the_documented_keys(tmp_path):
    (example,) = examples("docs/memx-top.md", "sh")
    with Subject() as subject:
        subject.load(tmp_path / "model.safetensors", "64MiB")
        subject.seen()
        env = {"PID": str(subject.pid)}
        piped, once, as_json, _ = [
            run("sh", "-ec", line, cwd=tmp_path, env=env) for line in example.splitlines()
        ]
    for screen in (piped, once):
        assert re.search(rf"\b{subject.pid} .* 64(\.0)?M ", screen), screen
    metric = rf'^memx_budget_bytes{{pid="{subject.pid}".*}} {64 * MIB}$'
    assert re.search(metric, (tmp_path / "memx.prom").read_text(), re.MULTILINE)

    (process,) = json.loads(as_json)["processes"]
    assert (process["pid"], process["budget_bytes"]) == (subject.pid, 64 * MIB)
    keys = {*process, *process["logical"], *process["rates"], *process["areas"][0]}
    assert unmentioned(keys, "memx-top.md") <= {*dataclasses.asdict(memx.stats())}


def test_every_setting_is_listed():
    settings = re.findall(r'\{"(\w+)", "(MEMX_\w+)"', text_of("core/host/settings.cpp"))
    package = "".join(map(text_of, ROOT.glob("python/memx/**/*.py")))
    variables = re.findall(r'environ\.get\("(\w+)"', package)
    assert settings and variables
    assert unmentioned([*sum(settings, ()), *variables], "settings.md") == set()


def test_every_call_and_counter_of_the_c_api_is_listed():
    calls = re.findall(r"^(?!typedef)\w.* (memx_\w+)\(", text_of("lib/include/memx.h"), re.M)
    calls = [name for name in calls if not name.startswith("memx_ram_")]
    assert unmentioned(calls, "c-api.md") == set()
    assert unmentioned(dataclasses.asdict(memx.stats()), "c-api.md") == set()


def test_every_check_and_option_of_the_gpu_kit_is_listed():
    main = text_of("bench/python/gpu_kit/main.py")
    assert unmentioned(re.findall(r'^    "([\w-]+)": \(', main, re.M), "gpu-kit.md") == set()
    options = re.findall(r'add\("(--\w+)"', main)
    assert options
    assert set(re.findall(r"^\| `(--\w+)", text_of("docs/gpu-kit.md"), re.M)) == set(options)
