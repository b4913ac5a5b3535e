"""from_pretrained(device="cuda") on the fake driver. test_cuda_model.py runs these."""

import concurrent.futures
import copy
import errno
import gc
import inspect
import io
import math
import weakref

import pytest
import torch
import transformers
from mirrored_gpu import MirroredGpu
from models import MIB, PROMPT, build_capsule, load_plain, logits_of, small_model

import memx
from memx._cuda import pytorch
from memx._cuda.model import Target
from memx._cuda.weights import PagedWeight
from memx._memory import owners

LAYERS = 4
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": LAYERS}


@pytest.fixture(scope="module", autouse=True)
def quick_collections(plain):
    """Each test ends with one, which would spend a second on what has been imported."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    gpu = MirroredGpu(monkeypatch, 256 * MIB)
    memx.cuda.set_budget(None)
    yield gpu
    gc.collect()
    gpu.check()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """7 MiB of BF16 weights, of which the tied embedding is 2.5."""
    folder = tmp_path_factory.mktemp("llama")
    small_model(**SIZES, tie_word_embeddings=True).bfloat16().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def plain(folder):
    return load_plain(folder)


@pytest.fixture
def model(folder):
    return memx.from_pretrained(folder, device="cuda", vram_budget="6MiB")


def paged(module, vram_budget=None):
    Target(torch.device("cuda"), vram_budget).page(module)
    return module


def test_a_capsule_gives_the_same_tokens_in_less_vram_than_it_needs(folder, plain, gpu, tmp_path):
    capsule = build_capsule(folder, tmp_path / "model.memx")
    model = memx.from_pretrained(capsule, device="cuda:0", vram_budget=6 * MIB)
    assert torch.equal(logits_of(model), logits_of(plain))
    options = {"max_new_tokens": 3, "do_sample": False}
    assert torch.equal(model.generate(PROMPT, **options), plain.generate(PROMPT, **options))

    memx.cuda.trim()
    assert gpu.used_bytes() <= 6 * MIB
    stats = memx.feed_of(model.model.layers[0]).stats()
    assert stats.delivered_bytes > 2 * stats.tensor_bytes
    assert stats.prefetched_bytes > 0
    assert stats.sent_bytes < stats.delivered_bytes / 1.3 or not stats.has_kernel


def test_a_model_that_fits_takes_one_call_for_each_layer_and_moves_nothing(folder, plain, gpu):
    model = memx.from_pretrained(folder, device=0)
    logits_of(model)
    calls, stats = gpu.acquisitions, memx.feed_of(model).stats()
    with torch.inference_mode():
        assert torch.equal(model(PROMPT).logits, logits_of(plain))
    assert gpu.acquisitions - calls == LAYERS + 2
    assert memx.feed_of(model).stats() == stats
    assert stats.delivered_bytes == stats.tensor_bytes


def test_it_looks_like_the_ordinary_model(model, plain):
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert (model.dtype, model.num_parameters()) == (plain.dtype, plain.num_parameters())
    assert all(isinstance(each, torch.nn.Parameter) for each in model.parameters())
    assert type(model.model.norm.weight) is torch.nn.Parameter
    assert "size=(5000, 256)" in repr(model.lm_head.weight)
    assert inspect.signature(model.lm_head.forward) == inspect.signature(plain.lm_head.forward)
    assert model.to(model.device).eval() is model
    assert isinstance(model.lm_head.weight, PagedWeight)
    assert torch.equal(logits_of(model), logits_of(plain))
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(model)


def test_saving_reads_the_host_and_not_the_device(model, plain, gpu, tmp_path):
    model.save_pretrained(tmp_path)
    saved = io.BytesIO()
    torch.save(model.lm_head.state_dict(), saved)
    assert gpu.acquisitions == 0
    assert torch.equal(logits_of(load_plain(tmp_path)), logits_of(plain))
    saved.seek(0)
    assert torch.equal(torch.load(saved)["weight"], plain.lm_head.weight)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_weight_can_be_read_anywhere(model, plain, mode):
    uses = [
        lambda w: w.float(),
        lambda w: w.T[3:9, ::2].contiguous(),
        lambda w: w.reshape(-1)[77] + 0,
        lambda w: w.T.reshape(-1)[:999] + 0,
        lambda w: torch.cat(w.chunk(4)[::-1]),
        lambda w: torch.nn.functional.linear(w[:2], w),
        lambda w: torch.einsum("ab->ba", w),
        lambda w: torch.nn.functional.dropout(w, training=False),
        lambda w: torch.empty(w.shape).copy_(w.data),
        lambda w: copy.deepcopy(w.detach()),
    ]
    with mode():
        for number, use in enumerate(uses):
            assert torch.equal(use(model.lm_head.weight), use(plain.lm_head.weight)), number


def test_writes_are_refused_and_not_lost(model, plain):
    weight = model.lm_head.weight
    writes = [
        weight.zero_,
        lambda: weight.data[3].fill_(1),
        lambda: weight.__setitem__(0, 1),
        lambda: torch.add(plain.lm_head.weight, 1, out=weight),
        lambda: torch._foreach_mul_([weight], 2),
        lambda: setattr(weight, "data", weight.data * 2),
        lambda: setattr(weight, "data", weight.data[:9]),
        lambda: model.resize_token_embeddings(4000),
        model.lm_head.float,
    ]
    with torch.no_grad():
        weight.data = weight.data
        for write in writes:
            with pytest.raises(memx.Error, match="read-only") as failure:
                write()
            assert failure.value.errno == errno.EROFS
    with pytest.raises(RuntimeError, match="read-only"):
        model.load_state_dict(plain.state_dict())
    assert torch.equal(logits_of(model), logits_of(plain))

    renormalizing = paged(torch.nn.Embedding(200, 200, max_norm=1.0))
    with torch.inference_mode(), pytest.raises(memx.Error, match=r"Embedding\.forward\(\) writes"):
        renormalizing(torch.tensor([1]))


def test_generate_does_not_compile_for_a_static_cache(model, plain, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: pytest.fail("it compiles"))
    # What transformers does by default on a GPU.
    as_on_a_gpu = transformers.CompileConfig()
    as_on_a_gpu._compile_all_devices = True
    options = {"max_new_tokens": 2, "do_sample": False, "cache_implementation": "static"}
    tokens = model.generate(PROMPT, compile_config=as_on_a_gpu, **options)
    assert torch.equal(tokens, plain.generate(PROMPT, **options))


def test_gradients_flow_through_paged_weights(model, plain):
    def gradient(of):
        embedded = of.model.embed_tokens(PROMPT).detach().requires_grad_()
        loss = of(inputs_embeds=embedded).logits.float().square().mean()
        return torch.autograd.grad(loss, embedded)[0]

    assert torch.equal(gradient(model), gradient(plain))
    assert not model(PROMPT).logits.requires_grad


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (None, x), lambda x: {"a": [1, x]}])
def test_a_layer_may_return_part_of_its_weight(wrap):
    class Positions(torch.nn.Embedding):
        def forward(self, count):
            return wrap(self.weight[:count])

    plain = Positions(200, 200)
    positions = paged(copy.deepcopy(plain))
    with torch.no_grad():
        leaves = torch.utils._pytree.tree_leaves
        assert torch.equal(leaves(positions(5))[-1], plain.weight[:5])


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_releases_the_layer(model, plain, gpu, error):
    def interrupt(*_):
        raise error

    with model.model.layers[2].mlp.register_forward_hook(interrupt), pytest.raises(error):
        logits_of(model)
    gpu.check()
    assert isinstance(model.model.layers[2].mlp.up_proj.weight, PagedWeight)
    assert torch.equal(logits_of(model), logits_of(plain))


def test_a_budget_that_is_too_small_or_malformed_says_so(folder, plain):
    with pytest.raises(memx.Error, match="vram_budget"):
        memx.from_pretrained(folder, device="cuda", vram_budget="plenty")
    model = memx.from_pretrained(folder, device="cuda", vram_budget="2MiB")
    with pytest.raises(memx.cuda.OutOfMemoryError, match=r"its budget is 2\.0 MiB"):
        logits_of(model)
    memx.cuda.set_budget(4 * MIB)
    assert torch.equal(logits_of(model), logits_of(plain))


def test_a_damaged_capsule_is_an_error_and_not_a_result(folder, tmp_path):
    capsule = build_capsule(folder, tmp_path / "model.memx")
    damaged = bytearray(capsule.read_bytes())
    damaged[500_000] ^= 1
    capsule.write_bytes(damaged)
    model = memx.from_pretrained(capsule, device="cuda")
    with pytest.raises(memx.Error, match=r"model\.memx: page \d+ is damaged"):
        logits_of(model)


def test_sleep_and_the_last_reference_free_the_device(folder, plain, gpu):
    model = memx.from_pretrained(folder, device="cuda")
    logits_of(model)
    for disk in (False, True):
        memx.sleep(model, disk=disk)
        assert gpu.used_bytes() == 0
        memx.wake(model)
        assert gpu.used_bytes() >= memx.feed_of(model).stats().tensor_bytes
        assert torch.equal(logits_of(model), logits_of(plain))
    gc.disable()
    try:
        del model
        assert gpu.used_bytes() == 0
        assert "data" not in vars(torch.Tensor)
    finally:
        gc.enable()


def test_the_host_tensors_go_with_the_model():
    layer = paged(torch.nn.Linear(200, 200))
    storage = weakref.ref(layer.weight.memx_host.untyped_storage())
    del layer
    assert storage() is None


def test_threads_share_a_model(folder, plain):
    model = memx.from_pretrained(folder, device="cuda", vram_budget="30MiB")
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        for logits in threads.map(logits_of, [model] * 3):
            assert torch.equal(logits, logits_of(plain))


@pytest.mark.parametrize(
    ("kind", "sizes", "options"),
    [
        ("llama", {"num_hidden_layers": 8}, {"dtype": torch.float16}),
        ("gpt2", {"n_inner": 512}, {}),
        ("mixtral", {"num_local_experts": 4}, {}),
        ("mamba", {"num_hidden_layers": 6}, {}),
    ],
)
def test_other_architectures_and_converted_weights(kind, sizes, options, tmp_path):
    small_model(kind, **sizes).save_pretrained(tmp_path, max_shard_size="1MB")
    model = memx.from_pretrained(tmp_path, device="cuda", vram_budget="4MiB", **options)
    # Frozen like the other, since matmul chooses its algorithm by that too.
    plain = load_plain(tmp_path, **options).requires_grad_(False)
    assert torch.equal(logits_of(model), logits_of(plain))
    assert memx.feed_of(model).stats().temporary_bytes > 0


def test_an_encoder_and_decoder_that_share_an_embedding(tmp_path):
    config = transformers.T5Config(vocab_size=5000, d_model=128, d_ff=256, num_layers=2)
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    model = memx.from_pretrained(tmp_path, device="cuda", vram_budget="6MiB")
    plain = load_plain(tmp_path, transformers.AutoModelForSeq2SeqLM)
    with torch.no_grad():
        got, wanted = (each(PROMPT, decoder_input_ids=PROMPT).logits for each in (model, plain))
    assert torch.equal(got, wanted)


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.data.mul_(2),
        lambda w: w.data[3].zero_(),
        lambda w: w[3].data.zero_(),
        lambda w: w.detach().T.chunk(2)[1].view(100, -1).data.clamp_(0, 1),
        lambda w: torch.narrow(w, 0, 1, 1).data.neg_(),
        lambda w: torch.add(w, 1, out=w.data),
        lambda w: setattr(w, "data", w.data * 2),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_through_data_inside_a_layer_is_refused(write, mode):
    class Writing(torch.nn.Linear):
        def forward(self, writes):
            self.weight.data = self.weight.data.to(self.weight.dtype)
            if writes:
                write(self.weight)
            return self.weight.data[5]

    plain = Writing(200, 200)
    layer = paged(copy.deepcopy(plain))
    with mode():
        assert torch.equal(layer(False), plain.weight[5])
        with pytest.raises(memx.Error, match="read-only"):
            layer(True)
    version = plain.weight._version
    plain.weight.data.mul_(2)
    assert plain.weight._version == version


@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm"])
@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("qwen3_moe", {"num_experts": 32, "moe_intermediate_size": 64}),
        ("gpt_oss", {"num_local_experts": 32, "intermediate_size": 64, "head_dim": 32}),
    ],
)
def test_a_token_sends_only_its_own_experts(kind, sizes, implementation, tmp_path):
    sizes = sizes | {"num_experts_per_tok": 2, "num_hidden_layers": 6, "vocab_size": 5000}
    small_model(kind, **sizes).bfloat16().save_pretrained(tmp_path)
    options = {"experts_implementation": implementation}
    model = memx.from_pretrained(tmp_path, device="cuda", vram_budget="8MiB", **options)
    plain = load_plain(tmp_path, **options).requires_grad_(False)
    assert torch.equal(logits_of(model), logits_of(plain))
    with torch.no_grad():
        for token in PROMPT.T[:, None]:
            before = memx.feed_of(model).stats()
            assert torch.equal(model(token).logits, plain(token).logits)
    delivered = memx.feed_of(model).stats().delivered_bytes - before.delivered_bytes
    assert 0 < delivered < (before.tensor_bytes - before.resident_bytes) / 8


def test_no_budget_that_holds_one_layers_experts_is_too_small(tmp_path):
    sizes = {"num_experts": 32, "moe_intermediate_size": 64, "num_experts_per_tok": 2}
    sizes |= {"hidden_size": 256, "num_hidden_layers": 6, "vocab_size": 5000}
    small_model("qwen3_moe", **sizes).bfloat16().save_pretrained(tmp_path)
    wanted = logits_of(load_plain(tmp_path).requires_grad_(False))
    for budget in (4, 5, 6, 7, 8):
        model = memx.from_pretrained(tmp_path, device="cuda", vram_budget=budget * MIB)
        for _ in range(2):
            assert torch.equal(logits_of(model), wanted), budget
        del model


def test_a_kernel_that_reads_the_experts_itself_gets_all_of_them():
    model = small_model("qwen3_moe", num_experts=8, moe_intermediate_size=64).bfloat16()
    block = model.model.layers[0].mlp
    wanted = block.experts.down_proj.detach().clone()
    block.forward = lambda: (block.experts.down_proj.data_ptr(), block.experts.down_proj.clone())
    paged(block, "2MiB")
    with torch.no_grad():
        address, got = block()
    assert address and torch.equal(got, wanted)


def test_transformers_chooses_its_kernels_for_the_device(folder, monkeypatch):
    seen = {}
    base = transformers.PreTrainedModel
    load = base._load_pretrained_model

    def watch_loading(model, state, files, config):
        seen["map"] = config.device_map
        return load(model, state, files, config)

    monkeypatch.setattr(base, "_load_pretrained_model", staticmethod(watch_loading))
    monkeypatch.setattr(
        base, "set_use_kernels", lambda model, *_, **__: seen.update(first=next(model.parameters()))
    )
    model = memx.from_pretrained(folder, device="cuda")
    assert seen["map"] == {"": model.device}
    # Its device is the model's.
    assert isinstance(seen["first"], PagedWeight)
    assert owners.file_at(model.lm_head.weight.memx_host.data_ptr()), "it was copied"
    with pytest.raises(ValueError, match="leave out device_map"):
        memx.from_pretrained(folder, device="cuda", device_map="auto")


def test_weights_that_the_checkpoint_lacks_are_initialized_and_paged(folder):
    options = {"num_labels": 200, "pad_token_id": 0}
    auto = transformers.AutoModelForSequenceClassification
    torch.manual_seed(1)
    model = memx.from_pretrained(folder, device="cuda", model_class=auto, **options)
    torch.manual_seed(1)
    plain = load_plain(folder, auto, **options).requires_grad_(False)
    assert isinstance(model.score.weight, PagedWeight)
    assert torch.equal(logits_of(model), logits_of(plain))


def test_idle_segments_are_freed_for_weights_that_want_their_room(folder, plain, monkeypatch):
    model = memx.from_pretrained(folder, device="cuda", vram_budget="9MiB")
    idle = [memx.cuda.DeviceBuffer(7 * MIB)]
    monkeypatch.setattr(pytorch, "free_idle_segments", idle.clear)
    # Not even a temporary would fit beside it.
    assert torch.equal(logits_of(model), logits_of(plain))
    assert not idle

    idle.append(memx.cuda.DeviceBuffer(3 * MIB))
    logits_of(model)
    assert idle
    monkeypatch.setattr(memx.vram_allocator(), "review_at", 0)
    logits_of(model)
    assert not idle


@pytest.mark.skipif(torch.version.cuda is None, reason="this PyTorch is built without CUDA")
def test_pytorchs_own_allocator_can_be_reached(monkeypatch):
    monkeypatch.setattr(pytorch, "require_plain_segments", lambda: None)
    monkeypatch.setattr(memx.vram_allocator(), "review_at", math.inf)
    with memx.vram_allocator() as allocator:
        assert allocator.review_at < math.inf
