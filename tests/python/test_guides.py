"""Runs the guides' examples as they are written. Those that need a server are in tests/run."""

import argparse
import ctypes
import errno
import json
import os
import re
import shlex
import tempfile
from pathlib import Path

import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
import yaml
from checkpoints import save, weights
from documents import ROOT, example, examples, run
from fake_gpu import FAKE
from models import (
    MIB,
    SMOLLM,
    build_capsule,
    is_managed,
    load_plain,
    logits_of,
    plain,
    run_program,
    size_of,
    small_model,
)

import memx
from memx._native import library

START, PYTORCH = "docs/start.md", "docs/pytorch.md"
DEPLOYMENT, EMBEDDING, GPU = "docs/deployment.md", "docs/embedding.md", "docs/gpu-models.md"
BUILD = library.PATH.parent.parent
ANSWER = "The capital of France is Paris."


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def smollm(own_budget):
    """Without memx. Getting it puts the model into the hub's cache, or skips the test."""
    return plain(SMOLLM)


def execute(code, names=None):
    names = {} if names is None else names
    exec(code, names)
    return names


def shell(script, **options):
    return run("bash", "-ec", script, **options)


def assert_is_managed_within(model, mebibytes):
    assert all(is_managed(each) for each in model.parameters() if each.dim() == 2)
    assert memx.stats().used_bytes <= memx.stats().budget_bytes == mebibytes * MIB


def test_the_first_model_answers_inside_its_budget_and_can_be_watched(smollm, capsys):
    names = execute(example(START, "python", "generate"))
    answer, used = capsys.readouterr().out.splitlines()
    assert answer == ANSWER and 64 < int(used.split()[2]) <= 128
    assert_is_managed_within(names["model"], 128)

    report = shell(example(START, "sh", "memx-top"))
    assert "STALL" in report and re.search(rf"\b{os.getpid()} .* 128M ", report)


@pytest.mark.slow
def test_the_plan_has_the_lines_that_the_guide_names(smollm):
    lines = shell(example(START, "sh", "plan")).splitlines()
    values = {line.split()[0]: line.split()[1] for line in lines}
    assert values["budget"] == "128.0"
    assert float(values["pass"]) > 0 and float(values["multiply"]) > 0


@pytest.mark.slow
def test_the_capsule_is_a_third_smaller_and_has_the_model_and_its_tokenizer(smollm):
    expected = memx.load_tokenizer(SMOLLM)(ANSWER)
    shell(example(START, "sh", "build"))
    assert 0.64 < Path("smollm.memx").stat().st_size / size_of(SMOLLM) < 0.7
    names = execute(example(START, "python", "smollm.memx"))
    assert torch.equal(logits_of(names["model"]), logits_of(smollm))
    assert names["tokenizer"](ANSWER) == expected
    assert_is_managed_within(names["model"], 128)


def test_a_conversation_goes_on_through_saving_and_the_model_through_sleep(smollm, capsys):
    names = execute(example(PYTORCH, "python", "from_pretrained"))
    assert capsys.readouterr().out == f"{ANSWER}\n"
    expected = smollm.generate(**names["prompt"], max_new_tokens=6)

    execute(example(PYTORCH, "python", "memx.KVCache(model"), names)
    assert torch.equal(names["tokens"], expected[:, :-2])
    execute(example(PYTORCH, "python", "cache.save"), names)
    assert torch.equal(names["tokens"], expected)
    assert names["cache"].get_seq_length() == expected.shape[1] - 1
    assert is_managed(names["cache"].layers[0].keys)

    execute(example(PYTORCH, "python", "memx.sleep"), names)
    assert int(capsys.readouterr().out.split()[1]) < 32
    assert torch.equal(logits_of(names["model"]), logits_of(smollm))
    assert_is_managed_within(names["model"], 128)


def test_a_pipeline_loads_into_the_budget(smollm, capsys):
    names = execute(example(PYTORCH, "python", "memx.loading"))
    assert capsys.readouterr().out == f"{ANSWER}\n"
    assert_is_managed_within(names["pipe"].model, 128)


def test_a_module_of_ones_own_runs_in_less_than_its_size(own_budget):
    network = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.Linear(4096, 1024))
    safetensors.torch.save_file(network.state_dict(), "network.safetensors")
    names = execute(example(PYTORCH, "python", "load_into"))
    assert torch.equal(names["output"], network(torch.ones(1024)))
    assert_is_managed_within(names["network"], 24)


def build_and_run(source, *, is_cpp=False, status=0, **variables):
    """With the guide's commands, which give the program model.safetensors."""
    (commands,) = examples(EMBEDDING, "sh")
    compiler = "c++ -std=c++20" if is_cpp else "cc"
    Path("example.c").write_text(source)
    places = {
        "PKG_CONFIG_PATH": str(BUILD / "meson-uninstalled"),
        "LD_LIBRARY_PATH": f"{library.PATH.parent}:{FAKE.parent}",
    }
    strict = f'cc() {{ command {compiler} -Wall -Werror "$@"; }}\n'
    return shell(strict + commands, status=status, env=places | variables)


def test_a_c_program_reads_every_tensor_or_says_why_not():
    source = example(EMBEDDING, "c", "memx_model_tensor_at")
    assert "model.safetensors" in build_and_run(source, status=1)
    tensors = weights("first", "second", size=6 * MIB)
    save(Path("model.safetensors"), tensors)
    sums = [f"{name} F32 {array.view('u1').sum()}" for name, array in tensors.items()]
    assert build_and_run(source).splitlines() == sums


def test_a_c_program_multiplies():
    # Sums of small integers are exact in any order.
    matrix = torch.randint(-4, 5, (300, 1024)).bfloat16()
    safetensors.torch.save_file({"lm_head.weight": matrix}, "model.safetensors")
    sums = matrix.float().sum(1).bfloat16().view(torch.uint16).tolist()
    printed = build_and_run(example(EMBEDDING, "c", "memx_model_multiply"))
    assert printed.split() == [f"{bits:04x}" for bits in sums]


def test_a_cpp_program_keeps_four_times_its_budget():
    (source,) = examples(EMBEDDING, "cpp")
    assert int(build_and_run(source, is_cpp=True)) == sum(range(32 << 20))


def test_a_c_program_gets_every_tensor_on_the_fake_gpu():
    (source,) = examples(GPU, "c")
    save(Path("model.safetensors"), weights("first", "second", size=MIB))
    assert build_and_run(source) == "first arrived\nsecond arrived\n"


def test_a_model_that_is_larger_than_its_vram_budget_gives_the_same_tokens(monkeypatch):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 4}
    small_model(**sizes, tie_word_embeddings=True).bfloat16().save_pretrained("model")
    prompt = ["The", "capital", "of", "France", "is"]
    vocabulary = {word: number for number, word in enumerate(prompt)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("model")
    build_capsule("model", "model.memx")
    expected = load_plain("model").generate(torch.arange(len(prompt))[None], max_new_tokens=4)

    kernel = BUILD / "tests/gpu/decode/libfake_decode_kernel.so"
    monkeypatch.setenv("MEMX_TEST_FAKE_KERNEL", str(kernel))
    result = json.loads(run_program("gpu_guide.py", 8 * MIB).splitlines()[-1])
    assert result["tokens"] == expected.tolist()
    assert result["delivered_bytes"] > 2 * result["tensor_bytes"]


# No container engine runs in the tests. So the examples' settings are applied to memx directly.

# A part of Docker's default.json, in its form.
DOCKER_PROFILE = {
    "defaultAction": "SCMP_ACT_ERRNO",
    "syscalls": [
        {"names": ["read", "write"], "action": "SCMP_ACT_ALLOW"},
        {
            "names": ["get_mempolicy", "mbind", "set_mempolicy"],
            "action": "SCMP_ACT_ALLOW",
            "includes": {"caps": ["CAP_SYS_NICE"]},
        },
    ],
}
# Those that Docker's profile refuses and that concern memory or I/O.
SENSITIVE_CALLS = {
    *("userfaultfd", "io_uring_setup", "io_uring_enter", "io_uring_register"),
    *("mbind", "get_mempolicy", "set_mempolicy", "move_pages", "migrate_pages"),
}


def filter_of(profile):
    """A function that makes its process refuse the sensitive calls that the profile does."""
    rules = json.loads(Path(profile).read_text())["syscalls"]
    allowing = [
        each for each in rules if each["action"] == "SCMP_ACT_ALLOW" and "includes" not in each
    ]
    refused = SENSITIVE_CALLS.difference(*(each["names"] for each in allowing))
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    allow, refuse = 0x7FFF0000, 0x50000 | errno.EPERM

    def install():
        context = ctypes.c_void_p(seccomp.seccomp_init(allow))
        for name in refused:
            number = seccomp.seccomp_syscall_resolve_name(name.encode())
            assert seccomp.seccomp_rule_add(context, refuse, number, 0) == 0
        assert seccomp.seccomp_load(context) == 0

    return install


def states_in(report):
    return {name: state for state, name in re.findall(r"^(\w+) +(\w+(?: \w+)?)  ", report, re.M)}


def docker_arguments(phrase):
    parser = argparse.ArgumentParser()
    parser.add_argument("--memory")
    parser.add_argument("--security-opt")
    parser.add_argument("-v", dest="volumes", action="append", type=lambda text: text.split(":"))
    parser.add_argument("-e", dest="variables", action="append", type=lambda text: text.split("="))
    parser.add_argument("image")
    parser.add_argument("command", nargs="+")
    words = shlex.split(example(DEPLOYMENT, "sh", phrase).replace("\\\n", ""))
    assert words[:2] == ["docker", "run"]
    return parser.parse_args(words[2:])


def assert_spills_to_its_volume(command, variables, mounts, **options):
    """Returns doctor's report. A folder on a disk stands for each of the mounts."""
    with tempfile.TemporaryDirectory(prefix="memx-test-", dir="/var/tmp") as root:
        for mount in mounts:
            Path(root + mount).mkdir()
        inside = {name: root + path for name, path in variables.items()}
        report = run(*command, env=inside, **options)
        assert re.search(rf"^ok +spill folder +{root}/spill,", report, re.M), report
        return report


@pytest.fixture
def unfiltered():
    """Makes memx.json, and returns what doctor finds without it."""
    Path("default.json").write_text(json.dumps(DOCKER_PROFILE))
    execute(*examples(DEPLOYMENT, "python"))
    (command,) = (each for each in examples(DEPLOYMENT, "sh") if not each.startswith("docker"))
    report = shell(command)
    assert report.splitlines()[-1].startswith("memx runs here, using ")
    return states_in(report)


def test_the_guide_explains_each_of_doctors_checks(unfiltered):
    page = (ROOT / DEPLOYMENT).read_text()
    assert len(unfiltered) > 10
    assert [name for name in unfiltered if f"\n| `{name}` |" not in page] == []


def test_memx_runs_with_the_settings_for_a_default_container():
    docker = docker_arguments("--memory")
    mounts = [volume[1] for volume in docker.volumes if "ro" not in volume[2:]]
    command = [BUILD / "tests/in-container", *docker.command]
    report = assert_spills_to_its_volume(command, dict(docker.variables), mounts)
    assert report.endswith("memx runs here, using signal and pread\n")


def test_the_seccomp_profile_gives_back_the_fast_paths_and_keeps_the_other_rules(unfiltered):
    docker = docker_arguments("--security-opt")
    profile = docker.security_opt.removeprefix("seccomp=")
    assert states_in(run(*docker.command, preexec_fn=filter_of(profile))) == unfiltered
    by_default = states_in(run(*docker.command, preexec_fn=filter_of("default.json")))
    assert by_default["io_uring"] == "missing"

    made = json.loads(Path(profile).read_text())
    assert made["defaultAction"] == DOCKER_PROFILE["defaultAction"]
    assert made["syscalls"][:-1] == DOCKER_PROFILE["syscalls"][:1]


def test_memx_has_the_fast_paths_with_the_settings_of_the_pod(unfiltered):
    pod = yaml.safe_load(*examples(DEPLOYMENT, "yaml"))["spec"]
    (container,) = pod["containers"]
    on_disk = [each["name"] for each in pod["volumes"] if each["emptyDir"] == {}]
    report = assert_spills_to_its_volume(
        container["command"],
        {each["name"]: each["value"] for each in container["env"]},
        [each["mountPath"] for each in container["volumeMounts"] if each["name"] in on_disk],
        preexec_fn=filter_of(pod["securityContext"]["seccompProfile"]["localhostProfile"]),
    )
    assert states_in(report) == unfiltered
