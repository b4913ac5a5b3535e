"""transformers and ONNX Runtime, which know nothing of memx, with and without memx-run."""

import sys

import pytest
from launching import MIB, Report, pack, peak_in, run, serving, under

pytestmark = pytest.mark.slow

BUDGET = 64
# Before exit, at which PyTorch's libraries bring in many pages of their own.
SHOW_PEAK = "print(open('/proc/self/status').read(), file=sys.stderr)"
PASSIVE = {"OMP_WAIT_POLICY": "passive"}
GENERATE = """
import hashlib, sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
prompt = tokenizer("The capital of France is", return_tensors="pt")
output = model.generate(
    **prompt, max_new_tokens=6, do_sample=False, output_logits=True, return_dict_in_generate=True
)
print(tokenizer.decode(output.sequences[0]))
print(hashlib.sha256(torch.cat(output.logits).float().numpy()).hexdigest())
"""
INFER = """
import hashlib, sys, numpy, onnxruntime

options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.disable_prepacking", "1")
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
for seed in range(3):
    rows = numpy.random.default_rng(seed).standard_normal((2, 1024), numpy.float32)
    (output,) = session.run(None, {"x0": rows})
    assert numpy.isfinite(output).all() and output.std() > 0.01
    print(hashlib.sha256(output).hexdigest())
"""


def assert_was_paged(errors, peak, peak_alone, weights):
    report, size = Report.of(errors), weights.stat().st_size
    assert len(report.managed) == 1 and report.read > size
    # The model's share of the peak has shrunk to the budget. The rest is for memx's own code.
    assert peak < peak_alone - size + (BUDGET + 16) * MIB


def assert_same(paged, alone, weights):
    assert paged.stdout == alone.stdout
    assert_was_paged(paged.stderr, peak_in(paged.stderr), peak_in(alone.stderr), weights)


@pytest.fixture(scope="module")
def capsule(smollm, disk):
    return pack(smollm, disk / "smollm.memx")


def test_a_transformers_script_gives_the_same_logits(smollm, capsule):
    alone = run(sys.executable, "-c", GENERATE + SHOW_PEAK, smollm, **PASSIVE)
    assert "Paris" in alone.stdout
    for model, faults in ((smollm, "signal"), (capsule, "auto")):
        command = [*under(BUDGET), sys.executable, "-c", GENERATE + SHOW_PEAK, model]
        paged = run(*command, MEMX_FAULTS=faults, **PASSIVE)
        assert_same(paged, alone, smollm / "model.safetensors")


def test_transformers_serve_gives_the_same_answer(smollm, tmp_path):
    def answer(launcher, log):
        cli = "import sys; from transformers.cli.transformers import main; sys.exit(main())"
        command = [*launcher, sys.executable, "-c", cli, "serve", smollm, "--device", "cpu"]
        question = [{"role": "user", "content": "What is the capital of France?"}]
        body = {"model": str(smollm), "messages": question, "max_tokens": 8, "temperature": 0}
        with serving(command, log, **PASSIVE) as server:
            (choice,) = server.ask("/v1/chat/completions", body)["choices"]
            return choice["message"]["content"], server.peak_rss()

    log = tmp_path / "log"
    expected, peak_alone = answer([], log)
    text, peak = answer(under(BUDGET), log)
    assert "Paris" in expected and text == expected
    assert_was_paged(log.read_text(), peak, peak_alone, smollm / "model.safetensors")


def write_onnx(path):
    """A generated network, with weights of 12 KiB to 12 MiB in one file beside it."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    chance = np.random.default_rng(1)
    widths = [1024, 3072, 1024, 512] * 8 + [1024]
    nodes, weights = [], []
    for n, (rows, columns) in enumerate(zip(widths, widths[1:], strict=False)):
        matrix = chance.standard_normal((rows, columns), np.float32) / np.float32(rows**0.5)
        bias = chance.standard_normal(columns, np.float32) / 10
        weights += [
            numpy_helper.from_array(matrix, f"w{n}"),
            numpy_helper.from_array(bias, f"b{n}"),
        ]
        nodes.append(helper.make_node("Gemm", [f"x{n}", f"w{n}", f"b{n}"], [f"y{n}"]))
        nodes.append(helper.make_node("Tanh", [f"y{n}"], [f"x{n + 1}"]))
    ends = [
        [helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [None, 1024])]
        for n in (0, len(widths) - 1)
    ]
    graph = helper.make_graph(nodes, "generated", *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return path.with_name(f"{path.name}.data")


def test_onnx_runtime_gives_the_same_outputs_from_external_data(disk):
    data = write_onnx(disk / "model.onnx")
    command = [sys.executable, "-c", INFER + SHOW_PEAK, disk / "model.onnx"]
    alone = run(*command)
    for faults in ("auto", "signal"):
        paged = run(*under(BUDGET, "--model", data), *command, MEMX_FAULTS=faults)
        assert_same(paged, alone, data)
