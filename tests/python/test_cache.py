import copy
import gc
import json
import pickle

import pytest
import torch
from models import MIB, PROMPT, SMOLLM, is_managed, plain, run_program, small_model, using
from transformers import DynamicCache

import memx

pytestmark = pytest.mark.usefixtures("own_budget")


@pytest.fixture(params=["full", "sliding"])
def model(request):
    return small_model("mistral", sliding_window=8 if request.param == "sliding" else None)


def states_of(cache):
    return [states for layer in cache.layers for states in (layer.keys, layer.values)]


def assert_same(ours, theirs):
    assert all(map(is_managed, states_of(ours)))
    torch.testing.assert_close(states_of(ours), states_of(theirs), rtol=0, atol=0)


@pytest.mark.slow
@torch.inference_mode()
def test_parked_conversations_share_one_budget_and_resume_with_the_same_logits():
    model, budget = plain(SMOLLM), 16 * MIB
    memx.set_budget(budget)
    before = memx.stats()
    ours, theirs = memx.KVCache(model.config), DynamicCache(config=model.config)
    for cache in (ours, theirs):
        model(torch.arange(1000, 1200)[None], **using(cache), logits_to_keep=1)
    conversations = [(copy.deepcopy(ours), copy.deepcopy(theirs)) for _ in range(10)]
    assert len(conversations) * sum(each.nbytes for each in states_of(ours)) > 2 * budget

    for turn in range(2):
        for number, (ours, theirs) in enumerate(conversations):
            token = torch.tensor([[100 * number + turn]])
            assert torch.equal(
                model(token, **using(ours)).logits, model(token, **using(theirs)).logits
            )
            if number % 3:
                memx.sleep(ours, disk=number % 3 == 2)
            assert memx.stats().used_bytes <= budget
    assert memx.stats().spilled_bytes > 0
    assert memx.stats().overdrafts == before.overdrafts
    for ours, theirs in conversations:
        assert_same(ours, theirs)


@pytest.mark.parametrize("beams", [1, 3])
def test_generation_outgrows_the_first_room(model, beams):
    options = {"min_new_tokens": 70, "max_new_tokens": 70, "num_beams": beams}
    ours, theirs = memx.KVCache(model.config), DynamicCache(config=model.config)
    tokens = [model.generate(PROMPT, **using(cache), **options) for cache in (ours, theirs)]
    assert torch.equal(*tokens)
    assert_same(ours, theirs)


@pytest.mark.parametrize("with_config", [True, False])
def test_every_edit_of_a_dynamic_cache_gives_the_same_states(model, with_config):
    config = model.config if with_config else None
    caches = [memx.KVCache(config), DynamicCache(config=config)]

    def feed(mode, batch=1):
        def edit(cache):
            with mode():
                model(PROMPT[:, :3].expand(batch, -1), **using(cache))

        return edit

    for edit in (
        feed(torch.inference_mode),
        feed(torch.no_grad),
        lambda cache: cache.crop(-2),
        feed(torch.enable_grad),
        lambda cache: cache.batch_repeat_interleave(3),
        feed(torch.no_grad, batch=3),
        lambda cache: cache.reorder_cache(torch.tensor([2, 0, 0])),
        lambda cache: cache.batch_select_indices(torch.tensor([1])),
        feed(torch.no_grad),
        lambda cache: (cache.reset(), feed(torch.no_grad)(cache)),
    ):
        for cache in caches:
            edit(cache)
        assert_same(*caches)
    assert_same(pickle.loads(pickle.dumps(caches[0])), caches[1])


@torch.no_grad()
def test_a_copy_sleeps_alone_and_a_dropped_cache_is_freed(model):
    before = memx.stats().managed_bytes
    cache = memx.KVCache(model.config)
    model(PROMPT, **using(cache))
    twin = copy.deepcopy(cache)
    both = memx.stats().resident_bytes
    memx.sleep(twin, disk=True)
    assert 0 < memx.stats().resident_bytes < both
    del cache, twin
    gc.collect()
    assert memx.stats().managed_bytes == before


@torch.no_grad()
@pytest.mark.parametrize("heads", [2, 4])
def test_eager_attention_gives_the_same_logits(heads):
    model = small_model(num_key_value_heads=heads)
    model.set_attn_implementation("eager")
    ours, theirs = memx.KVCache(model.config), DynamicCache(config=model.config)
    for length in (6, 6, 1, 1, 1):
        tokens = PROMPT[:, :length].expand(2, -1)
        assert torch.equal(
            model(tokens, **using(ours)).logits, model(tokens, **using(theirs)).logits
        )


@torch.no_grad()
def test_a_shallow_copy_of_a_layer_is_a_snapshot(model):
    snapshots = []
    for cache in (memx.KVCache(model.config), DynamicCache(config=model.config)):
        model(PROMPT, **using(cache))
        snapshots.append(copy.copy(cache.layers[0]))
        model(PROMPT, **using(cache))
    assert torch.equal(snapshots[0].keys, snapshots[1].keys)


def test_an_empty_cache_may_sleep(model):
    cache = memx.KVCache(model.config)
    memx.sleep(cache)
    memx.wake(cache)
    assert cache.get_seq_length() == 0


@torch.no_grad()
def test_a_cache_with_other_kinds_of_layer_sleeps_and_resumes():
    model = small_model("lfm2", layer_types=["conv", "full_attention"])
    ours, theirs = memx.KVCache(model.config), DynamicCache(config=model.config)
    for tokens in (PROMPT, PROMPT[:, :1]):
        assert torch.equal(
            model(tokens, **using(ours)).logits, model(tokens, **using(theirs)).logits
        )
        before = memx.stats().resident_bytes
        memx.sleep(ours, disk=True)
        assert memx.stats().resident_bytes < before


@torch.no_grad()
def test_a_cache_that_was_empty_at_a_shutdown_still_works(model):
    ours, theirs = memx.KVCache(model.config), DynamicCache(config=model.config)
    memx.Runtime().shutdown()
    for cache in (ours, theirs):
        model(PROMPT, **using(cache))
    assert_same(ours, theirs)


def test_a_thousand_conversations_stay_in_the_budget_and_come_back_from_files(tmp_path):
    report = json.loads(run_program("conversations.py", 1000, "16MiB", tmp_path))
    assert report["size"] > 200
    objects, working_set = 1000 * 11 / 1024, 10
    assert report["parking"]["peak"] < 16 + objects + working_set
    assert report["loading"]["read"] < report["size"] / 5 / 4
    assert report["resuming"]["peak"] < 16 + objects + working_set
    assert report["equal"]


@torch.no_grad()
def test_states_that_a_caller_keeps_are_not_overwritten():
    cache, kept = memx.KVCache(), []
    for number in range(8):
        kept.append(cache.update(*[torch.full((1, 2, 1, 4), float(number))] * 2, 0)[0])
    assert [each[0, 0, :, 0].tolist() for each in kept] == [list(range(n + 1)) for n in range(8)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("window", [None, 1, 2, 50])
def test_random_updates_and_edits_give_what_a_dynamic_cache_does(seed, window):
    config = small_model("mistral", sliding_window=window, num_hidden_layers=1).config
    caches = [memx.KVCache(config), DynamicCache(config=config)]
    torch.manual_seed(seed)
    for _ in range(300):
        count, edit = int(torch.randint(1, 30, ())), int(torch.randint(12, ()))
        keys, values = torch.randn(2, count, 3, 8).transpose(1, 2), torch.randn(2, 3, count, 4)
        ours, theirs = (cache.update(keys, values, 0) for cache in caches)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=True)
        for cache in caches:
            if edit == 0:
                cache.reorder_cache(torch.tensor([1, 0]))
            elif edit == 1 and window is None:
                cache.crop(-count // 2)
            elif edit == 2:
                cache.layers[0].keys = cache.layers[0].keys[..., :, :].flip(-1)
        if edit == 3:
            caches = copy.deepcopy(caches)
        assert caches[0].get_seq_length() == caches[1].get_seq_length()
        torch.testing.assert_close(*map(states_of, caches), rtol=0, atol=0)


@torch.no_grad()
@pytest.mark.parametrize("with_config", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_second_conversation_is_not_compiled_anew(model, with_config):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    config = model.config if with_config else None
    counts = []
    for _ in range(2):
        ours, theirs = memx.KVCache(config), DynamicCache(config=config)
        for tokens in (PROMPT, *PROMPT.view(-1, 1, 1)):
            # Once compiled, attention is given a mask, and rounds differently.
            got, wanted = compiled(tokens, **using(ours))[0], model(tokens, **using(theirs))[0]
            torch.testing.assert_close(got, wanted)
        assert all(map(is_managed, states_of(ours)))
        torch.testing.assert_close(states_of(ours), states_of(theirs))
        counts.append(len(graphs))
    assert counts[0] == counts[1]


@torch.no_grad()
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_update_counts_though_its_result_is_not_used(backend):
    def feed(cache, states):
        for each in states:
            cache.update(each + 1, each * 2, 0)

    ours, theirs, states = memx.KVCache(), DynamicCache(), torch.randn(3, 1, 2, 5, 4)
    feed(theirs, states)
    torch.compile(feed, backend=backend, fullgraph=True)(ours, states)
    assert_same(ours, theirs)


def test_gradients_reach_the_new_states_of_a_compiled_update():
    cache, states = memx.KVCache(), torch.ones(1, 2, 3, 4, requires_grad=True)
    cache.update(states, states, 0)
    total = torch.compile(lambda: cache.update(states * 2, states, 0)[0].sum(), backend="aot_eager")
    total().backward()
    assert (states.grad == 2).all() and cache.get_seq_length() == 6


@pytest.mark.slow
@torch.no_grad()
def test_inductor_gives_what_it_does_with_a_dynamic_cache():
    model = small_model()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    ours, theirs = memx.KVCache(model.config), DynamicCache(config=model.config)
    for tokens in (PROMPT, *PROMPT.view(-1, 1, 1)):
        torch.testing.assert_close(*(compiled(tokens, **using(each))[0] for each in (ours, theirs)))
    torch.testing.assert_close(states_of(ours), states_of(theirs))
