"""Conversations that are kept across restarts."""

import copy
import errno
from pathlib import Path

import pytest
import torch
from checkpoints import save, tool, weights
from models import PROMPT, is_managed, small_model, using
from transformers import DynamicCache, MistralConfig

import memx

pytestmark = pytest.mark.usefixtures("own_budget")
MODELS = {
    "full": lambda: small_model().bfloat16(),
    "sliding": lambda: small_model("mistral", sliding_window=4),
    "convolution": lambda: small_model("lfm2", layer_types=["conv", "full_attention"]),
}


@torch.no_grad()
def conversation(model, config=True):
    cache = memx.KVCache(model.config if config else None)
    model(PROMPT, **using(cache))
    return cache


@torch.no_grad()
@pytest.mark.parametrize("kind", MODELS)
def test_a_conversation_goes_on_as_if_it_had_not_been_saved(kind, tmp_path):
    model, path = MODELS[kind](), tmp_path / "chat.memx"
    ours, theirs = memx.KVCache(model.config), DynamicCache(config=model.config)
    for tokens in (PROMPT, PROMPT[:, :1], PROMPT[:, 1:2], PROMPT[:, 2:3]):
        ours.save(path)
        ours = memx.KVCache.load(path, model.config)
        # Onto the file that it has not read yet.
        ours.save(path)
        assert ours.get_seq_length(1) == theirs.get_seq_length(1)
        assert torch.equal(
            model(tokens, **using(ours)).logits, model(tokens, **using(theirs)).logits
        )
    assert is_managed(ours.layers[1].keys)
    assert tool("verify", path).returncode == 0
    assert list(tmp_path.iterdir()) == [path]


@torch.no_grad()
def test_a_window_that_records_its_past_goes_on_doing_so(tmp_path):
    model, path = MODELS["sliding"](), tmp_path / "chat.memx"
    cache = conversation(model)
    cache.activate_past_recording()
    model(PROMPT, **using(cache))
    cache.save(path)
    loaded = memx.KVCache.load(path, model.config)
    assert torch.equal(*(model(PROMPT, **using(each)).logits for each in (loaded, cache)))


def test_a_cache_of_another_dtype_is_refused(tmp_path):
    memx.KVCache(MistralConfig(dtype=torch.bfloat16)).save(tmp_path / "chat.memx")
    for fitting in "bfloat16", None:
        memx.KVCache.load(tmp_path / "chat.memx", MistralConfig(dtype=fitting))
    with pytest.raises(memx.Error, match="dtype is bfloat16 there, and float32"):
        memx.KVCache.load(tmp_path / "chat.memx", MistralConfig(dtype="float32"))


def test_loading_reads_no_states_and_changes_never_reach_the_file(tmp_path):
    config, path = small_model().config, tmp_path / "chat.memx"
    cache, states = memx.KVCache(config), torch.randn(1, 2, 20_000, 32)
    cache.update(states, -states, 1)
    cache.save(path)
    before = memx.stats()
    loaded = memx.KVCache.load(path, config)
    assert memx.stats().disk_read_bytes - before.disk_read_bytes < 100_000
    loaded.layers[1].keys.zero_()
    assert torch.equal(copy.deepcopy(loaded).layers[1].values, -states)
    assert torch.equal(memx.KVCache.load(path, config).layers[1].keys, states)


@pytest.mark.parametrize("with_config", [True, False])
@pytest.mark.parametrize(
    "change",
    [{"num_hidden_layers": 3}, {"num_key_value_heads": 4}, {"head_dim": 16}, {"sliding_window": 5}],
    ids=str,
)
def test_a_config_that_does_not_fit_is_refused(change, with_config, tmp_path):
    model = small_model("mistral", sliding_window=None)
    conversation(model, with_config).save(tmp_path / "chat.memx")
    assert memx.KVCache.load(tmp_path / "chat.memx", model.config).get_seq_length() == 6
    other = small_model("mistral", **{"sliding_window": None} | change).config
    with pytest.raises(memx.Error, match="chat.memx: was saved for another model") as failure:
        memx.KVCache.load(tmp_path / "chat.memx", other)
    assert failure.value.errno == errno.EINVAL


def test_other_files_are_refused_and_a_failed_save_loses_nothing(tmp_path):
    model = MODELS["convolution"]()
    with pytest.raises(memx.Error, match="KVCache.save"):
        memx.KVCache.load(save(tmp_path / "weights", weights("a")), model.config)
    cache = conversation(model)
    with pytest.raises(memx.Error, match="absent") as failure:
        cache.save(tmp_path / "absent/chat.memx")
    assert failure.value.errno == errno.ENOENT
    before = (tmp_path / "weights").read_bytes()
    cache.layers[0].novelty = object()
    with pytest.raises(memx.Error, match="novelty is a object"):
        cache.save(tmp_path / "weights")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


GOLDEN_CONFIG = {
    "num_hidden_layers": 2,
    "hidden_size": 8,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "sliding_window": 4,
}


def test_the_first_format_still_opens():
    path = Path(__file__).with_name("golden") / "kv_cache_1.memx"
    cache = memx.KVCache.load(path, MistralConfig(**GOLDEN_CONFIG))
    states = torch.arange(20, dtype=torch.bfloat16).view(1, 1, 5, 4)[..., 2:, :]
    assert cache.get_seq_length() == 5
    for number, layer in enumerate(cache.layers):
        assert torch.equal(layer.keys, states + number) and torch.equal(layer.values, -states)
