"""llama.cpp as it is packaged, with and without memx-run."""

import functools
import hashlib
import os
import shlex
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
from documents import example, examples
from launching import MIB, ROOT, Report, pack, run, serving, under
from llama_models import Shape, convert_smollm, generate

PROGRAMS = ROOT / "build/llama.cpp"
# Repacked weights are summed in another order. Spinning threads would hold up other tests.
ALONE = {"LLAMA_ARG_REPACK": "0", "OMP_WAIT_POLICY": "passive"}
BUDGET = 32
slow = pytest.mark.slow


def program(name):
    assert PROGRAMS.exists(), "run these tests with ./dev test-programs, which installs llama.cpp"
    return PROGRAMS / name


class Completion(NamedTuple):
    # The tokens and every bit of the KV cache. Not the printed text, whose end llama.cpp sometimes
    # loses by exiting before its logger has written it.
    state: bytes
    stderr: str


def complete(model, *launcher, **variables):
    options = ["-p", "One, two,", "-n", "8", "-c", "256", "-b", "16", "--seed", "1", "--ignore-eos"]
    command = [program("llama-completion"), "-m", model, *options, "-no-cnv", "--no-warmup"]
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder) / "state"
        result = run(
            *launcher, *command, "--prompt-cache", state, "--prompt-cache-all", **variables
        )
        assert state.stat().st_size > 50_000
        return Completion(hashlib.sha256(state.read_bytes()).digest(), result.stderr)


@functools.cache
def complete_alone(model):
    # With a budget that is not used, the report gives the peak of llama.cpp alone.
    return complete(model, *under(BUDGET), "env", "-u", "LD_PRELOAD", **ALONE)


def assert_was_paged(errors, errors_alone, model):
    report, alone = Report.of(errors), Report.of(errors_alone)
    size = model.stat().st_size
    assert report.managed and not alone.managed and report.read > size
    # The model's share of the peak has shrunk to the budget. The rest is for memx's own code.
    assert report.peak_rss < alone.peak_rss - size + (BUDGET + 16) * MIB


@pytest.fixture(scope="module")
def generated(disk):
    return generate(disk / "generated.gguf", Shape(layers=12))


@pytest.fixture(scope="module")
def bf16(disk, smollm):
    return convert_smollm(smollm / "model.safetensors", smollm, disk / "bf16.gguf")


@pytest.fixture(scope="module")
def q4_k(bf16):
    path = bf16.with_name("q4_k.gguf")
    run(program("llama-quantize"), bf16, path, "Q4_K_M")
    return path


@pytest.fixture(scope="module")
def experts(disk):
    return generate(disk / "experts.gguf", Shape(layers=4, inner=512, experts=16, experts_used=2))


@functools.cache
def capsule_of(model):
    return pack(model, model.with_name(f"{model.stem}-packed.memx"))


def test_a_file_and_its_capsule_give_the_same_tokens_in_a_third_of_the_memory(generated):
    alone = complete_alone(generated)
    for model in (generated, capsule_of(generated)):
        paged = complete(model, *under(BUDGET))
        assert paged.state == alone.state
        assert_was_paged(paged.stderr, alone.stderr, generated)


@slow
@pytest.mark.parametrize("faults", ["auto", "signal"])
@pytest.mark.parametrize("kind", ["bf16", "q4_k", "experts"])
def test_completion_is_identical(request, kind, faults):
    model = request.getfixturevalue(kind)
    alone = complete_alone(model)
    for path in (model, capsule_of(model)):
        paged = complete(path, *under(BUDGET), MEMX_FAULTS=faults)
        assert paged.state == alone.state
        assert_was_paged(paged.stderr, alone.stderr, model)


@slow
def test_a_split_model_runs_from_its_parts_and_from_one_capsule(generated, disk):
    run(program("llama-gguf-split"), "--split-max-size", "40M", generated, disk / "split")
    parts = sorted(disk.glob("split-*.gguf"))
    assert len(parts) == 3
    alone = complete_alone(generated)

    def check(path):
        paged = complete(path, *under(BUDGET))
        assert paged.state == alone.state and len(Report.of(paged.stderr).managed) == len(parts)
        assert_was_paged(paged.stderr, alone.stderr, generated)

    check(parts[0])
    capsule = pack(parts[0], disk / "split.memx")
    for part in parts:
        part.unlink()
    check(capsule)
    check(parts[0])


@slow
def test_without_mapping_it_runs_and_is_told_why_nothing_is_paged(generated):
    for model in (generated, capsule_of(generated)):
        result = complete(model, *under(BUDGET), LLAMA_ARG_MMAP="0", LLAMA_ARG_LOAD_MODE="none")
        assert result.state == complete_alone(generated).state
        assert "into ordinary memory" in result.stderr and not Report.of(result.stderr).managed


def serve_four(model, log, *launcher, **variables):
    """Returns the probabilities for four prompts in one batch, and the texts of four clients."""
    command = [
        *launcher,
        program("llama-server"),
        "-m",
        model,
        "-c",
        "1024",
        "-b",
        "16",
        "-np",
        "4",
    ]
    prompts = ["1, 2, 3,", "a b c d", "10 20 30", "x x x x"]
    common = {"n_predict": 4, "temperature": 0, "cache_prompt": False, "ignore_eos": True}
    with serving([*command, "--no-warmup"], log, **variables) as server:
        batch = server.ask("/completion", common | {"prompt": prompts, "n_probs": 3})
        with ThreadPoolExecutor(len(prompts)) as clients:
            bodies = [common | {"prompt": prompt} for prompt in prompts]
            answers = list(clients.map(functools.partial(server.ask, "/completion"), bodies))
    # Clients share batches as they happen to arrive, which moves the last bits of a probability.
    return [each["completion_probabilities"] for each in batch], [a["content"] for a in answers]


@slow
@pytest.mark.parametrize("kind", ["bf16", "q4_k", "experts"])
def test_the_server_answers_parallel_requests_identically(request, kind, tmp_path):
    model = request.getfixturevalue(kind)
    alone, log = tmp_path / "alone", tmp_path / "paged"
    expected = serve_four(model, alone, *under(BUDGET), "env", "-u", "LD_PRELOAD", **ALONE)
    for path, faults in ((model, "auto"), (capsule_of(model), "signal")):
        assert serve_four(path, log, *under(BUDGET), MEMX_FAULTS=faults) == expected
        assert_was_paged(log.read_text(), alone.read_text(), model)


@pytest.fixture
def as_in_the_manual(generated, tmp_path, monkeypatch):
    """llama.cpp is on the path, and model.gguf is in the current folder."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{program('llama-server').parent}")
    monkeypatch.chdir(tmp_path)
    Path("model.gguf").symlink_to(generated)


@slow
@pytest.mark.usefixtures("as_in_the_manual")
@pytest.mark.parametrize("page", ["README.md", "docs/llama-cpp.md"])
def test_the_manuals_servers_answer_as_llama_cpp_does_alone(page, tmp_path):
    def answer(command, **variables):
        body = {"prompt": "1, 2, 3,", "n_predict": 4, "temperature": 0, "n_probs": 3}
        with serving(shlex.split(command, comments=True), tmp_path / "log", **variables) as server:
            is_paged = "libmemx_runtime" in Path(f"/proc/{server.process.pid}/maps").read_text()
            return is_paged, server.ask("/completion", body)["completion_probabilities"]

    is_paged, expected = answer("llama-server -m model.gguf", **ALONE)
    assert expected and not is_paged
    lines = "".join(examples(page, "sh")).splitlines()
    servers = [line for line in lines if "llama-server" in line]
    assert servers
    run("sh", "-c", example("docs/llama-cpp.md", "sh", "memx-capsule").splitlines()[0])
    for command in servers:
        assert answer(command, OMP_WAIT_POLICY="passive") == (True, expected), command


@slow
@pytest.mark.usefixtures("as_in_the_manual")
def test_the_guides_report_shows_the_model_paged(generated):
    report = Report.of(run("sh", "-c", example("docs/llama-cpp.md", "sh", "--report")).stderr)
    assert report.managed == [str(generated)] and report.read > 2 * generated.stat().st_size
