"""Linear and embedding layers on memx's multiply: the same bits, and nothing else changed."""

import copy
import dataclasses
import errno
import functools
import io
import subprocess
import weakref

import peft
import pytest
import safetensors.torch
import torch
from models import (
    MIB,
    PROMPT,
    SMOLLM,
    folder_of,
    load_plain,
    logits_of,
    plain,
    size_of,
    small_model,
)
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import memx
from memx._memory import multiply
from memx._torch import products

pytestmark = pytest.mark.usefixtures("own_budget")
BF16 = torch.bfloat16


class Paths:
    """The paths that have been taken since it was made. "multiplied" stands for any order."""

    def __init__(self):
        self.before = dataclasses.asdict(memx.layer_calls())

    def taken(self):
        now = dataclasses.asdict(memx.layer_calls())
        names = (name for name in now if now[name] > self.before[name])
        return {"multiplied" if name in multiply.ORDERS else name for name in names}


def twins(make):
    """A module in ordinary memory, and the same in memx's pool."""
    torch.manual_seed(0)
    ordinary = make().to(BF16)
    managed = memx.manage(copy.deepcopy(ordinary))
    memx.sleep(managed)
    return ordinary, managed


def assert_same_bits(one, other):
    assert (one.dtype, one.shape, one.stride()) == (other.dtype, other.shape, other.stride())
    assert torch.equal(one.isnan(), other.isnan())
    bits = [each.masked_fill(each.isnan(), 0).view(torch.int16) for each in (one, other)]
    assert torch.equal(*bits)


@pytest.fixture
def without_onednn():
    """PyTorch's own kernel then runs, whose order memx has on any x86-64 with AVX2."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("PyTorch's order of summation is not known on this CPU")
    torch.backends.mkldnn.enabled = False
    yield
    torch.backends.mkldnn.enabled = True


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def cancelling_layer(rows, columns, bias):
    """With mirrored inputs its terms cancel, so its results show the order of summation."""
    layer = nn.Linear(columns, rows, bias)
    half = columns // 2
    with torch.no_grad():
        layer.weight *= torch.randint(0, 20, (rows, columns)).exp2()
        layer.weight[:, -half:] = -layer.weight[:, :half].flip(1)
    return layer


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(576, 576), (301, 1003), (70, 2560), (3, 4096)])
@torch.no_grad()
def test_any_shape_and_layout_gives_pytorchs_bits(rows, columns, bias):
    ordinary, managed = twins(lambda: cancelling_layer(rows, columns, bias))
    values = torch.randn(3, 11, columns, dtype=BF16)
    values = values + values.flip(2)
    batches = values[0, 0], values[0, :1], values[:1, :1], values[:1, -1:], values[0, :2], values
    strided = values[:, -1:], values.transpose(0, 1), values[0].t().contiguous().t()
    for inputs in (*batches, *strided, values[0, 0].expand(4, -1), values[:0]):
        assert_same_bits(managed(inputs), ordinary(inputs))


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("columns", [576, 219])
@torch.no_grad()
def test_extreme_values_give_pytorchs_bits(columns, onednn, monkeypatch):
    def make():
        layer = nn.Linear(columns, 256)
        layer.weight *= torch.linspace(-134, 130, 256).exp2().clamp(max=3e38)[:, None]
        layer.bias[:128] *= 2.0**-126
        layer.weight[100, 7], layer.weight[101, -1] = torch.nan, torch.inf
        return layer

    monkeypatch.setattr(torch.backends.mkldnn, "enabled", onednn)
    ordinary, managed = twins(make)
    for count in 1, 4:
        for scale in 2.0**-128, 2.0**-20, 1.0, 64.0:
            inputs = (torch.randn(count, columns) * scale).to(BF16)
            assert_same_bits(managed(inputs), ordinary(inputs))


@pytest.mark.usefixtures("without_onednn", "threads")
def test_a_layer_takes_no_fault_and_sees_writes():
    ordinary, managed = twins(lambda: nn.Linear(576, 1536))
    inputs = torch.randn(2, 576, dtype=BF16)
    paths, faults = Paths(), memx.stats().faults
    with torch.inference_mode():
        assert_same_bits(managed(inputs), ordinary(inputs))
    assert memx.stats().faults == faults
    with torch.no_grad():
        ordinary.weight[700] = managed.weight[700] = 3
        assert_same_bits(managed(inputs), ordinary(inputs))
    assert paths.taken() == {"multiplied"}


@torch.inference_mode()
def test_an_unknown_order_is_noticed_and_left_to_pytorch(monkeypatch):
    def backwards(inputs, weight, bias=None):
        return linear(inputs.flip(-1).roll(5, -1), weight.flip(-1).roll(5, -1), bias)

    linear = torch.nn.functional.linear
    monkeypatch.setattr(torch.nn.functional, "linear", backwards)
    monkeypatch.setattr(products, "_plan_for", functools.cache(products._plan_for.__wrapped__))
    ordinary, managed = twins(lambda: nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(9))))
    inputs = torch.randn(1, 1024, dtype=BF16)
    for budget, path in ("16MiB", "unpacked"), ("8GiB", "paged"):
        memx.set_budget(budget)
        paths = Paths()
        assert_same_bits(managed(inputs), ordinary(inputs))
        assert paths.taken() == {path}


def test_autograd_and_other_observers_see_pytorchs_operation():
    ordinary, managed = twins(lambda: nn.Linear(128, 128))
    inputs = torch.randn(2, 128, dtype=BF16)
    paths = Paths()
    for layer in ordinary, managed:
        layer(inputs).sum().backward()
    assert_same_bits(managed.weight.grad, ordinary.weight.grad)
    managed.requires_grad_(False)
    assert managed(inputs.clone().requires_grad_()).requires_grad
    with FlopCounterMode(display=False) as counter:
        managed(inputs)
    assert counter.get_total_flops() == 2 * 2 * 128 * 128
    with torch.autocast("cpu", torch.float16):
        assert managed(inputs).dtype is torch.float16
    assert torch.vmap(managed)(inputs).shape == (2, 128)
    assert torch.func.jvp(managed, (inputs,), (inputs,))[1].any()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        managed(inputs[:, :100])
    with pytest.raises(RuntimeError, match="dtype"):
        managed(inputs.float())
    assert paths.taken() == {"paged"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@torch.no_grad()
def test_compilers_and_tracers_get_the_whole_graph():
    ordinary, managed = twins(lambda: nn.Sequential(nn.Embedding(5000, 128), nn.Linear(128, 128)))
    first, second = torch.tensor([1, 2]), torch.tensor([7, 4000])
    for compiled in (
        torch.compile(managed, backend="eager", fullgraph=True),
        torch.export.export(managed, (first,)).module(),
        torch.fx.symbolic_trace(managed),
        torch.jit._trace.trace(managed, first),
        torch.jit._script.script(managed),
    ):
        assert_same_bits(compiled(second), ordinary(second))


@pytest.mark.usefixtures("without_onednn")
@torch.no_grad()
def test_a_layer_stays_an_ordinary_one():
    ordinary, managed = twins(lambda: nn.Linear(128, 128))
    assert type(managed) is nn.Linear
    assert vars(managed).keys() == vars(ordinary).keys()
    inputs = torch.randn(1, 128, dtype=BF16)
    saved = io.BytesIO()
    torch.save(managed, saved)
    assert b"memx" not in saved.getvalue()

    paths = Paths()
    assert_same_bits(copy.deepcopy(managed)(inputs), ordinary(inputs))
    assert not paths.taken()
    managed.register_forward_hook(lambda _layer, _inputs, output: -output)
    assert_same_bits(managed(input=inputs), -ordinary(inputs))
    assert paths.taken() == {"multiplied"}

    paths = Paths()
    managed.weight = ordinary.weight
    with pytest.warns(RuntimeWarning, match="outside memx's budget"):
        assert_same_bits(managed(inputs), -ordinary(inputs))
    assert not paths.taken()
    alive = weakref.ref(managed)
    del managed
    assert alive() is None


@torch.no_grad()
def test_an_embedding_reads_only_its_rows():
    ordinary, managed = twins(lambda: nn.Embedding(16000, 576))
    memx.set_budget("16MiB")
    paths, faults = Paths(), memx.stats().faults
    indices = torch.tensor([[4999, 14, 0], [14, 14, 2500]])
    for wanted in indices, indices.t(), indices.int(), indices[0, 0]:
        assert_same_bits(managed(wanted), ordinary(wanted))
    assert (paths.taken(), memx.stats().faults) == ({"rows"}, faults)
    assert_same_bits(managed(torch.arange(16000)), ordinary.weight)
    for wrong in -1, 16000:
        with pytest.raises(IndexError):
            managed(torch.tensor([wrong]))


@pytest.mark.usefixtures("without_onednn")
@torch.no_grad()
def test_a_damaged_weight_raises(tmp_path):
    layer = nn.Linear(1024, 1024, bias=False, dtype=BF16)
    source, capsule = tmp_path / "layer.safetensors", tmp_path / "layer.memx"
    safetensors.torch.save_file(layer.state_dict(), source)
    subprocess.run(["memx-capsule", "build", source, "-o", capsule, "--bf16", "packed"], check=True)
    data = bytearray(capsule.read_bytes())
    data[len(data) * 3 // 4] ^= 4
    capsule.write_bytes(data)
    memx.load_into(layer, capsule)
    with pytest.raises(memx.Error, match=r"layer\.memx") as failure:
        layer(torch.ones(1, 1024, dtype=BF16))
    assert failure.value.errno == errno.EIO


@torch.no_grad()
def test_the_setting_turns_it_off(monkeypatch):
    monkeypatch.setenv("MEMX_MULTIPLY", "off")
    _, managed = twins(lambda: nn.Linear(128, 128))
    paths = Paths()
    managed(torch.ones(1, 128, dtype=BF16))
    assert not paths.taken()
    monkeypatch.setenv("MEMX_MULTIPLY", "never")
    with pytest.raises(memx.Error, match="MEMX_MULTIPLY"):
        memx.manage(managed)


def assert_a_real_model_generates_alike(budget):
    model = memx.from_pretrained(folder_of(SMOLLM), budget=budget)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    ours, theirs = (each.generate(PROMPT, **options).logits for each in (model, plain(SMOLLM)))
    assert torch.equal(torch.stack(ours), torch.stack(theirs))
    assert memx.stats().used_bytes <= budget


@pytest.mark.parametrize("share", [2.0, 0.8, 0.25])
def test_a_real_model_gives_pytorchs_logits(share):
    assert_a_real_model_generates_alike(int(size_of(SMOLLM) * share))


@pytest.mark.usefixtures("without_onednn")
def test_a_real_model_with_a_tied_head_pages_none_of_its_matrices():
    paths = Paths()
    assert_a_real_model_generates_alike(64 * MIB)
    assert paths.taken() == {"multiplied", "rows"}


@pytest.mark.usefixtures("without_onednn")
def test_a_real_model_stays_packed_in_four_fifths_of_its_size():
    model = memx.from_pretrained(folder_of(SMOLLM), budget=size_of(SMOLLM) * 82 // 100)
    for _ in range(3):
        logits_of(model)
    before = memx.stats()
    assert torch.equal(logits_of(model), logits_of(plain(SMOLLM)))
    after = memx.stats()
    assert (after.faults, after.disk_read_bytes) == (before.faults, before.disk_read_bytes)


@pytest.mark.usefixtures("without_onednn")
def test_manage_packs_linear_layers_at_once():
    before = memx.stats()
    layer = memx.manage(nn.Linear(4096, 4096, bias=False, dtype=BF16))
    after = memx.stats()
    assert after.resident_bytes <= before.resident_bytes
    assert after.pool_bytes - before.pool_bytes == pytest.approx(
        0.75 * layer.weight.nbytes, abs=2 * MIB
    )


@pytest.mark.usefixtures("without_onednn")
def test_peft_trains_applies_and_merges_an_adapter_as_on_a_plain_model(tmp_path):
    small_model().to(BF16).save_pretrained(tmp_path)
    results = []
    for model in load_plain(tmp_path), memx.from_pretrained(tmp_path, budget="16MiB"):
        torch.manual_seed(1)
        config = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
        adapted = peft.get_peft_model(model, config).eval()
        adapted(PROMPT, labels=PROMPT).loss.backward()
        gradients = [each.grad for each in adapted.parameters() if each.requires_grad]
        paths = Paths()
        results.append([*gradients, logits_of(adapted), logits_of(adapted.merge_and_unload())])
    assert "multiplied" in paths.taken()
    assert all(torch.equal(theirs, ours) for theirs, ours in zip(*results, strict=True))
