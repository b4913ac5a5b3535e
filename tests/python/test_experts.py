"""Mixtures of experts: fused as views, and read only as they are chosen."""

import json
import tempfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from models import MIB, PROMPT, build_capsule, is_managed, load_plain, run_program, small_model

import memx
from memx._hf.conversions import joined_in_place
from memx._torch import tensors

pytestmark = pytest.mark.usefixtures("own_budget")
SIZES = {
    "qwen3_moe": {"num_experts": 12, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
    "mixtral": {"num_local_experts": 12},
    "gpt_oss": {"num_local_experts": 12, "head_dim": 32},
}


def mixture(kind, dtype=torch.bfloat16, **options):
    return small_model(kind, **SIZES[kind] | options).to(dtype)


def experts_of(model):
    return [each for each in model.parameters() if each.dim() == 3]


@torch.no_grad()
def assert_generates_alike(model, plain):
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    prompts = torch.cat([PROMPT, PROMPT.flip(1)])
    ours, theirs = (each.generate(prompts, **options).logits for each in (model, plain))
    assert torch.equal(torch.stack(ours), torch.stack(theirs))


@pytest.mark.parametrize("kind", SIZES)
@pytest.mark.parametrize("source", ["shards", "capsule"])
def test_experts_are_views_of_the_checkpoint_and_give_the_same_logits(kind, source, tmp_path):
    folder = tmp_path / "model"
    mixture(kind).save_pretrained(folder, max_shard_size="700KB")
    path = build_capsule(folder, tmp_path / "model.memx") if source == "capsule" else folder
    model, plain = memx.from_pretrained(path), load_plain(folder)
    assert len(experts_of(model)) == 4
    assert all(tensors.file_of(each) and each.is_contiguous() for each in experts_of(model))
    assert all(map(torch.equal, experts_of(model), experts_of(plain)))
    assert_generates_alike(model, plain)


@pytest.mark.parametrize(
    ("kind", "dtype", "implementation"),
    [
        ("qwen3_moe", torch.bfloat16, "grouped_mm"),
        ("qwen3_moe", torch.bfloat16, "eager"),
        ("qwen3_moe", torch.bfloat16, "batched_mm"),
        ("qwen3_moe", torch.float16, None),
        ("qwen3_moe", torch.float32, None),
        ("gpt_oss", torch.bfloat16, None),
    ],
)
def test_every_dtype_and_implementation_is_exact_in_a_budget(kind, dtype, implementation, tmp_path):
    sizes = {"num_experts" if kind == "qwen3_moe" else "num_local_experts": 100}
    mixture(kind, dtype, **sizes).save_pretrained(tmp_path)
    options = {"experts_implementation": implementation}
    model = memx.from_pretrained(tmp_path, budget="16MiB", **options)
    assert memx.stats().managed_bytes > 16 * MIB
    before = memx.layer_calls()
    assert_generates_alike(model, load_plain(tmp_path, **options))
    if implementation is None:
        assert memx.layer_calls().unpacked > before.unpacked


@pytest.mark.parametrize("options", [{"dtype": torch.float32}, {}], ids=["cast", "odd sizes"])
def test_experts_that_cannot_be_views_are_fused_in_the_budget(options, tmp_path):
    mixture("qwen3_moe", moe_intermediate_size=128 if options else 72).save_pretrained(tmp_path)
    model = memx.from_pretrained(tmp_path, **options)
    assert all(is_managed(each) and each.is_contiguous() for each in experts_of(model))
    assert_generates_alike(model, load_plain(tmp_path, **options))


def test_experts_are_trained_and_saved_as_plain_ones_are(tmp_path):
    mixture("mixtral").save_pretrained(tmp_path / "model")
    saved = []
    for model in memx.from_pretrained(tmp_path / "model"), load_plain(tmp_path / "model"):
        model(PROMPT, labels=PROMPT).loss.backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        model.save_pretrained(folder := tmp_path / str(len(saved)))
        saved.append((model, safetensors.torch.load_file(folder / "model.safetensors")))
    torch.testing.assert_close(saved[0][1], saved[1][1], rtol=0, atol=0)
    assert_generates_alike(saved[0][0], saved[1][0])


@torch.no_grad()
def test_a_compiled_mixture_gives_the_same_logits(tmp_path):
    mixture("qwen3_moe").save_pretrained(tmp_path)
    model = torch.compile(memx.from_pretrained(tmp_path), backend="eager", fullgraph=True)
    assert torch.equal(model(PROMPT).logits, load_plain(tmp_path)(PROMPT).logits)


def test_a_view_of_joined_tensors_equals_their_concatenation(tmp_path):
    random = torch.Generator().manual_seed(5)
    safetensors.torch.save_file({"all": torch.arange(6**4).view(6, 6, 6, 6)}, tmp_path / "file")
    whole, views = memx.load_file(tmp_path / "file")["all"], 0

    def number(end):
        return int(torch.randint(end, (), generator=random))

    for _ in range(2000):
        axis, dim, size = number(4), number(8) - 4, 1 + number(2)
        starts = [number(5) for _ in range(1 + number(3))]
        parts = [whole[:, : 1 + 5 * (axis < 2 or size == 1)].movedim(axis, 0) for _ in starts]
        parts = [each[start : start + size] for each, start in zip(parts, starts, strict=True)]
        if (
            len({each.shape for each in parts}) == 1
            and (view := joined_in_place(parts, dim)) is not None
        ):
            views += len(parts) > 1
            assert torch.equal(view, torch.cat(parts, dim))
    assert views > 20


@pytest.fixture
def on_disk():
    """The kernel counts no reads or writes in /tmp where that is memory."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


def test_a_large_mixture_is_loaded_run_and_saved_inside_its_budget(on_disk):
    sizes = {"hidden_size": 512, "moe_intermediate_size": 256, "num_hidden_layers": 4}
    mixture("qwen3_moe", num_experts=48, **sizes).save_pretrained(on_disk / "large")
    mixture("qwen3_moe").save_pretrained(on_disk / "tiny")
    report = json.loads(run_program("mixture.py", on_disk, "48MiB"))
    assert report["weights"] > 150
    assert report["loaded"]["read"] < 2 and report["loaded"]["written"] < 0.1
    assert report["loaded"]["peak"] < 8
    assert report["saved"]["peak"] < 48 + 16
    assert report["weights"] - 1 < report["saved"]["written"] < report["weights"] + 1
    chosen = 4 * 2 * 0.75
    assert 0 < report["read_a_token"] < 1.15 * chosen
    assert report["read_for_a_repeated_token"] == 0
    assert (on_disk / "saved/model.safetensors").read_bytes() == (
        on_disk / "large/model.safetensors"
    ).read_bytes()
