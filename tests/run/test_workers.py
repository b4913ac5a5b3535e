"""The files of examples/workers, run by uvicorn, Ray Serve and torchrun."""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import shlex
import signal
import socket
import struct
import sys
import tempfile
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from documents import examples
from launching import MIB, ROOT, pack, run, serving, wait_until

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples/workers"
WORKERS = 3
QUESTION = {"prompt": "The capital of France is", "tokens": 3}
# The order of summation, and so the logits, may depend on the number of threads.
VARIABLES = {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
WITHOUT_MEMX = """
import json, sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

folder, prompt, tokens, logits = sys.argv[1:]
torch.set_grad_enabled(False)
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder)
inputs = tokenizer(prompt, return_tensors="pt")
torch.save(model(inputs.input_ids, use_cache=False).logits, logits)
options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
output = model.generate(**inputs, max_new_tokens=int(tokens), **options)
logprobs = [step.log_softmax(-1).max().item() for step in output.logits]
print(json.dumps({"text": tokenizer.decode(output.sequences[0]), "logprobs": logprobs}))
"""


@pytest.fixture(scope="module")
def alone(smollm, disk):
    """The answer of one process without memx, and a file of its logits for the prompt."""
    logits = disk / "alone.pt"
    result = run(
        sys.executable, "-c", WITHOUT_MEMX, smollm, *QUESTION.values(), logits, **VARIABLES
    )
    answer = json.loads(result.stdout)
    assert "Paris" in answer["text"]
    return answer, logits


@pytest.fixture
def only_loopback():
    """Gives this thread, and what it starts, a network of their own with no other interface."""
    clone_newnet, set_interface_flags, up = 0x40000000, 0x8914, 1
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(clone_newnet) != 0:
            reason = os.strerror(ctypes.get_errno())
            pytest.skip(f"Ray listens on all interfaces, so it needs a network namespace: {reason}")
        try:
            with socket.socket() as handle:
                fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))
            yield
        finally:
            assert libc.setns(original.fileno(), clone_newnet) == 0


def sizes_in(text, field):
    return sum(int(size) << 10 for size in re.findall(rf"^{field}: +(\d+)", text, re.M))


def in_commons(pid, field):
    mappings = re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text())
    return sum(sizes_in(mapping, field) for mapping in mappings if "memx-commons" in mapping)


def memory_of(pids):
    """By the proportional count, without the libraries, which other programs may map too."""
    texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
    return sum(sizes_in(text, "Pss_(?:Anon|Shmem)") for text in texts)


def ask_until_all_answer(server, expected, may_fail=0):
    """Returns the workers' pids, in the order in which they first answered."""
    pids, failures = {}, []

    def ask(_):
        try:
            answer = server.ask("/complete", QUESTION)
        except (urllib.error.URLError, ConnectionError) as error:
            failures.append(error)
        else:
            pids[answer.pop("worker")] = True
            assert answer == expected

    def have_all_answered():
        # Several at once, or the same idle worker might take every one.
        with ThreadPoolExecutor(WORKERS) as threads:
            list(threads.map(ask, range(WORKERS)))
        assert len(failures) <= may_fail, server.log.read_text()
        return len(pids) >= WORKERS

    wait_until(have_all_answered, 300)
    return list(pids)


def assert_one_copy(pids, size, memory_unshared):
    """The packed form is about three quarters of `size`."""
    for pid in pids:
        assert in_commons(pid, "Rss") > 0.65 * size
    assert sum(in_commons(pid, "Pss") for pid in pids) < 0.85 * size
    # No worker has a copy of its own as well.
    assert memory_of(pids) < memory_unshared - (WORKERS - 1) * 0.65 * size


@contextlib.contextmanager
def serving_workers(command, log, **variables):
    with serving(command, log, **VARIABLES, **variables) as server:
        try:
            yield server
        except BaseException:
            # SIGKILL, which comes next, would leave the workers running.
            server.process.terminate()
            server.process.wait(60)
            raise


def check_server(command, log, smollm, expected, **variables):
    size = (smollm / "model.safetensors").stat().st_size
    with serving_workers(command, log, MEMX_SHARE="off", **variables) as server:
        pids = ask_until_all_answer(server, expected)
        assert not any(in_commons(pid, "Rss") for pid in pids)
        memory_unshared = memory_of(pids)

    with serving_workers(command, log, **variables) as server:
        first, *others = ask_until_all_answer(server, expected)
        assert_one_copy([first, *others], size, memory_unshared)

        # The first to answer is the likeliest to have written the pages that the others use.
        os.kill(first, signal.SIGKILL)
        # A router may send it one round of requests before it knows.
        pids = ask_until_all_answer(server, expected, may_fail=WORKERS)
        assert first not in pids and set(others) < set(pids)
        assert_one_copy(pids, size, memory_unshared)


def test_uvicorn_workers_share_one_copy_and_outlive_one_another(smollm, alone, tmp_path):
    command = [sys.executable, "-m", "uvicorn", "uvicorn_app:app", "--app-dir", EXAMPLES]
    command += ["--workers", WORKERS, "--timeout-worker-healthcheck", 120]
    check_server(command, tmp_path / "log", smollm, alone[0], MODEL=str(smollm))


@pytest.mark.usefixtures("smollm")
def test_the_guides_commands_start_workers_and_get_an_answer(tmp_path, monkeypatch):
    start, ask = examples("docs/workers.md", "sh")
    monkeypatch.chdir(ROOT)
    # A free port is added after the guide's, and wins.
    with serving_workers(shlex.split(start), tmp_path / "log") as server:
        assert "127.0.0.1:8000/" in ask
        answer = run("sh", "-c", ask.replace(":8000/", f":{server.port}/"), no_proxy="127.0.0.1")
    assert json.loads(answer.stdout)["text"].startswith("The capital of France is Paris.")


@pytest.mark.usefixtures("only_loopback")
def test_ray_serve_replicas_share_one_copy_and_outlive_one_another(smollm, alone, tmp_path):
    command = [sys.executable, EXAMPLES / "ray_serve.py", "--model", smollm, "--replicas", WORKERS]
    # Not in tmp_path, which is too long for the names of Ray's sockets.
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks the clouds' metadata services, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Despite its name, this makes 127.0.0.1 the node's address on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        check_server(command, tmp_path / "log", smollm, alone[0], **variables)


def test_torchrun_ranks_read_only_their_parts_of_one_capsule(smollm, alone, disk):
    import safetensors
    import torch

    capsule, logits = pack(smollm, disk / "smollm.memx"), disk / "ranks.pt"
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={WORKERS}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [EXAMPLES / "torchrun_pipeline.py", capsule, QUESTION["prompt"], "--logits", logits]
    # Read-ahead runs on into the next rank's layers. The budget bounds that, on any disk.
    command += ["--budget=64MiB"]

    with safetensors.safe_open(smollm / "model.safetensors", "pt") as file:
        counts = {name: tensor.numel() for name, tensor in file.get_tensors().items()}
    stored = capsule.stat().st_size / sum(counts.values())
    layers = stored * sum(n for name, n in counts.items() if ".layers." in name) / WORKERS
    table = stored * counts["model.embed_tokens.weight"]
    # The table is also the head. The first rank needs only the prompt's rows, but may read all.
    parts = [(layers, layers + table), (layers, layers), (layers + table, layers + table)]

    # Ranks on different machines have nothing to share; on one, they may read less.
    for share in ("off", "on"):
        logits.unlink(missing_ok=True)
        result = run(*command, GLOO_SOCKET_IFNAME="lo", MEMX_SHARE=share, **VARIABLES)
        assert torch.equal(torch.load(logits), torch.load(alone[1]))
        reads = dict(re.findall(r"rank (\d) read ([\d.]+) MiB", result.stdout))
        for rank, (least, most) in enumerate(parts):
            least = least if share == "off" else layers
            assert 0.85 * least < float(reads[str(rank)]) * MIB < 1.25 * most, result.stdout
