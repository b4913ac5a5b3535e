import errno
import json
import shutil

import huggingface_hub
import pytest
import torch
import transformers
from models import (
    DINO,
    DISTILGPT2,
    MIB,
    PROMPT,
    SMOLLM,
    build_capsule,
    folder_of,
    is_managed,
    load_plain,
    logits_of,
    plain,
    run_program,
    size_of,
    small_model,
)
from quantised import edit_config

import memx

pytestmark = pytest.mark.usefixtures("own_budget")
shares = pytest.mark.parametrize("share", [2.0, 0.8, 0.25])


@pytest.fixture(scope="module")
def capsule(tmp_path_factory):
    """SmolLM2's weights, with nothing beside them."""
    path = tmp_path_factory.mktemp("capsule") / "smollm.memx"
    yield build_capsule(folder_of(SMOLLM) / "model.safetensors", path)
    path.unlink()


@pytest.fixture
def through_pointers(monkeypatch):
    """For tests of paging, which linear layers otherwise avoid. test_layers.py has those."""
    monkeypatch.setenv("MEMX_MULTIPLY", "off")


def generate(model):
    options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    output = model.generate(PROMPT, max_new_tokens=4, **options)
    return output.sequences, torch.stack(output.logits)


def assert_paged(model, before, budget, share):
    after = memx.stats()
    assert all(map(is_managed, model.parameters()))
    assert after.used_bytes <= after.budget_bytes == budget
    assert after.overdrafts == before.overdrafts
    assert (after.evicted_bytes > before.evicted_bytes) == (share < 1)


def assert_generates_like_plain(name, source, share, **options):
    budget, before = int(size_of(name) * share), memx.stats()
    model = memx.from_pretrained(source, budget=budget, **options)
    assert type(model) is type(plain(name))
    assert model.dtype == {SMOLLM: torch.bfloat16, DISTILGPT2: torch.float32}[name]
    assert model.lm_head.weight is model.get_input_embeddings().weight
    assert model.generation_config == plain(name).generation_config
    assert torch.equal(logits_of(model), logits_of(plain(name)))
    for ours, theirs in zip(generate(model), generate(plain(name)), strict=True):
        assert torch.equal(ours, theirs)
    assert_paged(model, before, budget, share)


@shares
@pytest.mark.parametrize("name", [SMOLLM, DISTILGPT2])
@pytest.mark.usefixtures("through_pointers")
def test_a_hub_model_generates_what_plain_pytorch_does(name, share):
    assert_generates_like_plain(name, name, share)


@shares
@pytest.mark.parametrize("writable", [True, False])
@pytest.mark.usefixtures("through_pointers")
def test_a_capsule_generates_what_plain_pytorch_does(capsule, share, writable):
    assert_generates_like_plain(SMOLLM, capsule, share, config=SMOLLM, writable=writable)


@shares
@torch.no_grad()
def test_a_vision_model_sees_what_plain_pytorch_does(share):
    budget, before = int(size_of(DINO) * share), memx.stats()
    model = memx.from_pretrained(DINO, budget=budget)
    for seed in range(2):
        image = torch.rand(1, 3, 112, 112, generator=torch.Generator().manual_seed(seed))
        assert torch.equal(model(image).last_hidden_state, plain(DINO)(image).last_hidden_state)
    assert_paged(model, before, budget, share)


@torch.no_grad()
def test_a_merge_in_place_survives_eviction():
    model = memx.from_pretrained(DISTILGPT2, budget=size_of(DISTILGPT2) // 4)
    expected = load_plain(folder_of(DISTILGPT2))
    for ours, theirs in zip(model.parameters(), expected.parameters(), strict=True):
        if ours.dim() == 2:
            down, up = torch.randn(ours.shape[0], 4), torch.randn(4, ours.shape[1])
            for weight in (ours, theirs):
                weight.addmm_(down, up, alpha=1e-3)
    assert not torch.equal(logits_of(expected), logits_of(plain(DISTILGPT2)))
    assert torch.equal(logits_of(model), logits_of(expected))
    memx.sleep(model, disk=True)
    assert memx.stats().resident_bytes == 0
    assert all(map(torch.equal, model.parameters(), expected.parameters()))
    assert torch.equal(logits_of(memx.from_pretrained(DISTILGPT2)), logits_of(plain(DISTILGPT2)))


@pytest.mark.parametrize("dtype", ["auto", "float32"])
def test_the_model_is_never_whole_in_ram(dtype):
    budget = 48 * MIB
    report = json.loads(run_program("peak_memory.py", folder_of(SMOLLM), dtype, budget))
    assert report["peak"] <= budget / MIB + 32 < report["weights"]


@pytest.mark.usefixtures("through_pointers")
def test_two_ranks_serve_their_parts_of_one_capsule(capsule, tmp_path):
    budget = 48 * MIB
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torch.save(PROMPT, tmp_path / "prompt.pt")
    arguments = capsule, folder_of(SMOLLM), budget, torch.get_num_threads(), tmp_path
    run_program("two_ranks.py", *arguments, launcher=launcher)
    assert torch.equal(torch.load(tmp_path / "logits.pt"), logits_of(plain(SMOLLM)))
    for rank in range(2):
        stats = json.loads((tmp_path / f"{rank}.json").read_text())
        assert stats["peak_used_bytes"] <= budget
        assert stats["evicted_bytes"] > 0
        assert 0.4 < stats["disk_read_bytes"] / capsule.stat().st_size < 0.9


def test_shards_may_be_safetensors_or_capsules(tmp_path):
    original = small_model()
    original.save_pretrained(tmp_path, max_shard_size="1MB")
    first, *others = sorted(tmp_path.glob("*.safetensors"))
    assert others
    build_capsule(first, first.with_suffix(".memx"))
    first.unlink()
    model = memx.from_pretrained(tmp_path)
    assert all(map(is_managed, model.parameters()))
    assert torch.equal(logits_of(model), logits_of(original))


def test_shards_come_from_the_hubs_cache_at_the_revision_asked_for(tmp_path):
    repository, commit = tmp_path / "models--someone--sharded", "c0ffee".ljust(40, "0")
    original = small_model()
    original.save_pretrained(repository / "snapshots" / commit, max_shard_size="1MB")
    (repository / "refs").mkdir()
    (repository / "refs" / "v2").write_text(commit)
    options = {"cache_dir": tmp_path, "local_files_only": True, "revision": "v2"}
    model = memx.from_pretrained("someone/sharded", **options)
    assert model.name_or_path == "someone/sharded"
    assert torch.equal(logits_of(model), logits_of(original))


def test_a_capsule_finds_the_config_beside_it_or_takes_one(tmp_path):
    original = small_model()
    original.save_pretrained(tmp_path / "source")
    capsule = build_capsule(tmp_path / "source/model.safetensors", tmp_path / "model.memx")
    with pytest.raises(memx.Error, match="has no config.json.*config="):
        memx.from_pretrained(capsule)
    models = [memx.from_pretrained(capsule, config=original.config)]
    shutil.copy(tmp_path / "source/config.json", tmp_path)
    models += [memx.from_pretrained(capsule), memx.from_pretrained(tmp_path, subfolder=None)]
    assert all(torch.equal(logits_of(model), logits_of(original)) for model in models)


def test_a_config_file_is_not_mistaken_for_the_one_beside_it(tmp_path):
    small_model().save_pretrained(tmp_path)
    other = shutil.copy(tmp_path / "config.json", tmp_path / "other.json")
    with pytest.raises(memx.Error, match="other.json: .*AutoConfig"):
        memx.from_pretrained(tmp_path, config=other)
    for config in (tmp_path / "config.json", transformers.AutoConfig.from_pretrained(other)):
        assert memx.from_pretrained(tmp_path, config=config).config.vocab_size == 5000


@pytest.mark.parametrize("writable", [True, False])
def test_weights_that_transformers_fuses_or_casts_end_up_managed(tmp_path, writable):
    small_model("mixtral").save_pretrained(tmp_path)
    for dtype in (torch.float32, torch.bfloat16):
        model = memx.from_pretrained(tmp_path, dtype=dtype, writable=writable)
        assert set(model.state_dict()) != set(memx.load_file(tmp_path))
        assert all(is_managed(each) for each in model.parameters() if each.nbytes >= 16384)
        assert torch.equal(logits_of(model), logits_of(load_plain(tmp_path, dtype=dtype)))
    assert not is_managed(torch.nn.Linear(256, 256).weight)


def test_options_reach_the_class_the_config_and_the_files(tmp_path):
    small_model().save_pretrained(tmp_path / "part", variant="mine")
    model, report = memx.from_pretrained(
        tmp_path,
        model_class=transformers.AutoModelForSequenceClassification,
        subfolder="part",
        variant="mine",
        num_labels=7,
        attn_implementation="eager",
        output_loading_info=True,
    )
    assert logits_of(model).shape == (1, 7)
    assert model.config._attn_implementation == "eager"
    assert set(report["missing_keys"]) == {"score.weight"}


def test_a_missing_capsule_is_named():
    with pytest.raises(memx.Error, match="typo.memx") as failure:
        memx.from_pretrained("typo.memx")
    assert failure.value.errno == errno.ENOENT


def test_a_config_from_elsewhere_brings_its_generation_settings_and_takes_options(tmp_path):
    folder, other = tmp_path / "model", small_model(rms_norm_eps=0.5)
    small_model().save_pretrained(folder)
    other.generation_config.max_length = 77
    other.save_pretrained(tmp_path / "other")
    for source in folder, folder / "model.safetensors", build_capsule(folder, tmp_path / "a.memx"):
        model = memx.from_pretrained(source, config=tmp_path / "other", pad_token_id=3)
        assert (model.config.rms_norm_eps, model.config.pad_token_id) == (0.5, 3)
        assert (model.name_or_path, model.generation_config.max_length) == (str(source), 77)


def test_a_subfolder_outside_the_model_is_refused_and_left_as_it_was(tmp_path):
    for name in ("part", "other"):
        small_model().save_pretrained(tmp_path / name)
    before = {file: file.read_bytes() for file in tmp_path.glob("*/*")}
    for subfolder in (tmp_path / "part", "../" * 20 + str(tmp_path / "part")):
        with pytest.raises(memx.Error, match="leads out of the model's folder"):
            memx.from_pretrained(tmp_path, subfolder=subfolder, config=tmp_path / "other")
    assert {file: file.read_bytes() for file in tmp_path.glob("*/*")} == before


def test_a_hub_model_with_a_config_from_elsewhere_gets_the_weights_that_it_has(
    tmp_path, monkeypatch
):
    original, remote, cache = small_model(), tmp_path / "remote", tmp_path / "cache"
    original.config.save_pretrained(tmp_path / "config")
    transformers.GenerationConfig(max_length=77).save_pretrained(remote)
    torch.save(original.state_dict(), remote / "pytorch_model.bin")
    cache.mkdir()

    def download(_, allow_patterns):
        for file in (file for pattern in allow_patterns for file in remote.glob(pattern)):
            shutil.copy(file, cache)
        return cache

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    model = memx.from_pretrained("org/name", config=tmp_path / "config")
    assert torch.equal(logits_of(model), logits_of(original))
    assert model.generation_config.max_length == 77


def test_weights_that_have_no_config_with_them(tmp_path):
    original, folder = small_model(), tmp_path / "model"
    original.save_pretrained(folder)
    (folder / "config.json").rename(tmp_path / "config.json")
    capsule = build_capsule(folder, tmp_path / "model.fp16.memx")
    (folder / "generation_config.json").unlink()
    models = [memx.from_pretrained(folder, config=each) for each in (tmp_path, original.config)]
    models += [memx.from_pretrained(capsule), memx.from_pretrained(tmp_path, variant="fp16")]
    assert all(torch.equal(logits_of(model), logits_of(original)) for model in models)


def test_an_architecture_that_says_nothing_of_its_head_needs_a_class(tmp_path):
    small_model().save_pretrained(tmp_path)
    edit_config(tmp_path, architectures=["Own"])
    with pytest.raises(memx.Error, match="Own; pass model_class="):
        memx.from_pretrained(tmp_path)


def test_the_paths_that_only_memx_takes(tmp_path):
    original, repository = small_model(), tmp_path / "models--someone--model"
    snapshot = repository / "snapshots/c0ffee"
    original.save_pretrained(snapshot, max_shard_size="1MB")
    (repository / "refs").mkdir()
    index = shutil.copy(snapshot / "model.safetensors.index.json", snapshot / "any name.json")
    (tmp_path / "packed").mkdir()
    build_capsule(snapshot, tmp_path / "packed/any name.memx")
    for source in repository, index, tmp_path / "packed":
        assert torch.equal(logits_of(memx.from_pretrained(source)), logits_of(original))


def test_load_file_takes_a_hub_name_and_a_file_there():
    expected = memx.load_file(folder_of(DINO))
    for name in DINO, f"{DINO}/model.safetensors":
        tensors = memx.load_file(name)
        assert tensors.keys() == expected.keys()
        assert torch.equal(tensors["layernorm.bias"], expected["layernorm.bias"])
    assert memx.load_metadata(DINO) == {"format": "pt"}


def test_load_file_finds_the_shards_of_a_cached_hub_model(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--someone--sharded", "c0ffee".ljust(40, "0")
    original = small_model()
    original.save_pretrained(repository / "snapshots" / commit, max_shard_size="1MB")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    tensors = memx.load_file("someone/sharded")
    torch.testing.assert_close(tensors, dict(original.state_dict()), rtol=0, atol=0)
    with pytest.raises(memx.Error, match="someone/absent: is no file or folder") as failure:
        memx.load_file("someone/absent")
    assert failure.value.errno == errno.ENOENT
