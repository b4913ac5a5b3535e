"""What memx.loading() changes in other libraries, and that nothing else can tell."""

import asyncio
import concurrent.futures
import gc
import os
import sys
import types

import pytest
import safetensors
import safetensors.torch
import torch
from models import is_managed, run_program, small_model
from torch import nn

import memx
from memx import _patches
from memx._torch import tensors

pytestmark = pytest.mark.usefixtures("own_budget")


@pytest.fixture
def state():
    return dict(nn.Linear(256, 256).state_dict())


@pytest.fixture
def path(tmp_path, state):
    others = {"empty": torch.empty(0, 2), "scalar": torch.tensor(3)}
    safetensors.torch.save_file(state | others, tmp_path / "model.safetensors", {"by": "me"})
    return tmp_path / "model.safetensors"


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_an_open_file_behaves_as_safetensors_own(path):
    def use(file):
        part = file.get_slice("weight")
        with pytest.raises(safetensors.SafetensorError) as failure:
            file.get_tensor("absent")
        facts = file.keys(), file.offset_keys(), file.metadata(), str(failure.value)
        values = [file.get_tensor("scalar"), part[:], part[3:9, 5], part[..., :2]]
        return (*facts, part.get_shape(), part.get_dtype()), values

    with safetensors.safe_open(path, "pt") as file:
        expected = use(file)
        public = {name for name in dir(file) if not name.startswith("_")}
    with memx.loading(), safetensors.safe_open(filename=path, framework="pt") as file:
        facts, values = use(file)
        assert public <= set(dir(file))
        assert not isinstance(safetensors.safe_open(path, "numpy"), type(file))
    assert facts == expected[0]
    assert_equal(values, expected[1])
    assert all(map(is_managed, values))


def test_a_write_does_not_show_in_another_opening_of_the_file(tmp_path):
    small_model().save_pretrained(tmp_path, max_shard_size="1MB")
    shards = sorted(tmp_path.glob("*.safetensors"))
    with memx.loading():
        first, second = ([safetensors.torch.load_file(each) for each in shards] for _ in range(2))
    assert len({tensors.file_of(each) for shard in first for each in shard.values()}) == 1
    for shard in first:
        for tensor in shard.values():
            tensor.add_(1)
    assert_equal(second, [safetensors.torch.load_file(each) for each in shards])


def test_a_shard_that_is_replaced_meanwhile_is_read_anew(tmp_path):
    small_model().save_pretrained(tmp_path, max_shard_size="1MB")
    first, second, *_ = sorted(tmp_path.glob("*.safetensors"))
    newer = {name: each + 1 for name, each in safetensors.torch.load_file(second).items()}
    with memx.loading():
        safetensors.torch.load_file(first)
        safetensors.torch.save_file(newer, second)
        assert_equal(safetensors.torch.load_file(second), newer)


@torch.no_grad()
def test_load_state_dict_takes_no_copy_and_yet_shares_nothing(path, state):
    layers = nn.Linear(256, 256), nn.Linear(256, 256)
    with memx.loading():
        stored = safetensors.torch.load_file(path)
        for layer in layers:
            layer.load_state_dict(stored, strict=False)
    assert tensors.file_of(layers[0].weight) and is_managed(layers[1].weight)
    layers[0].weight.zero_()
    assert_equal([stored["weight"], layers[1].weight.data], [state["weight"]] * 2)


@pytest.mark.parametrize("is_evicted", [False, True])
def test_load_state_dict_takes_what_was_written_behind_pytorchs_back(path, state, is_evicted):
    with memx.loading():
        stored, layer = safetensors.torch.load_file(path), nn.Linear(256, 256)
        stored["weight"].numpy()[100:200] = state["weight"][100:200] = 0
        if is_evicted:
            memx.sleep(stored, disk=True)
        layer.load_state_dict(stored, strict=False)
    assert_equal(layer.weight.data, state["weight"])


def test_a_view_of_a_parameter_sees_what_is_loaded_and_written_later(path, state):
    layer = nn.Linear(256, 256)
    view = layer.weight.detach()[1]
    with pytest.warns(RuntimeWarning, match="0.2 MiB of weights stay outside"), memx.loading():
        layer.load_state_dict(safetensors.torch.load_file(path), strict=False)
    assert_equal(view, state["weight"][1])
    layer.weight.data.zero_()
    assert not view.any()


def test_a_weight_stays_one_with_the_tensors_that_it_was_made_from():
    with memx.loading():
        module, values = nn.Module(), torch.zeros(100, 100)
        module.weight, module.whole = nn.Parameter(values[:50]), values
        row = values[0]
        module.other = nn.Linear(128, 128)
        row.fill_(7)
        del row
    assert is_managed(module.weight) and module.weight.sum() == 700
    module.weight.data.zero_()
    assert not module.whole.any()


def test_a_module_that_is_unpickled_whole_is_moved_in(tmp_path):
    torch.save(nn.Linear(256, 256), tmp_path / "layer.pt")
    with memx.loading():
        layer = torch.load(tmp_path / "layer.pt", weights_only=False)
    assert is_managed(layer.weight)


def test_a_file_that_is_read_and_not_mapped_gives_a_new_tensor_each_time(path, state):
    with memx.loading(), safetensors.safe_open(path, "pt", backend="pread") as file:
        assert is_managed(file.get_tensor("weight").zero_())
        assert_equal(file.get_tensor("weight"), state["weight"])


def test_other_threads_and_later_tasks_are_left_alone(path):
    def load():
        return [safetensors.torch.load_file(path)["weight"], nn.Linear(256, 256).weight]

    async def load_after_the_block():
        async def load_later():
            return load()

        with memx.loading():
            task = asyncio.create_task(load_later())
        return await task

    with memx.loading(), concurrent.futures.ThreadPoolExecutor() as threads:
        others = threads.submit(load).result() + asyncio.run(load_after_the_block())
    assert not any(map(is_managed, others))


def test_lazy_modules_and_subclasses_work_inside(path):
    class Told(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *_, **__):
            return function is torch._C.TensorBase.to

    with memx.loading():
        layer = nn.LazyLinear(256).to("cpu", torch.float64)
        assert torch.ones(1).as_subclass(Told).to("cpu")
        layer(torch.ones(256, dtype=torch.float64))
    assert is_managed(layer.weight)


@torch.no_grad()
def test_conversions_stay_in_the_budget_and_a_replaced_weight_warns():
    layer = memx.manage(nn.Linear(256, 256))
    expected = layer.weight.half().double()
    assert is_managed(layer.half().double().weight)
    assert_equal(layer.weight.data, expected)
    assert not is_managed(nn.Linear(256, 256).double().weight)
    layer.weight.data = expected
    with pytest.warns(RuntimeWarning, match="outside memx's budget; memx.manage"):
        layer(expected)
    assert memx.manage(layer).share_memory().weight.is_shared()


def test_every_patch_is_undone_when_its_last_user_has_gone(tmp_path):
    small_model("mixtral").bfloat16().save_pretrained(tmp_path)
    assert run_program("patches.py", tmp_path) == "undone\n"


@pytest.fixture
def library(monkeypatch):
    module = types.ModuleType("some_library")
    module.__version__, module.answer = "9.9", lambda: 1
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def adding(target, number):
    return _patches.Patch(target, lambda original: lambda: original() + number)


def test_a_patch_whose_target_has_gone_fails_loudly(library):
    with pytest.raises(memx.Error, match=r"some_library.absent, which some_library 9.9 does not"):
        adding(_patches.Target("some_library", "absent"), 1).keep_for(library)


def test_patches_of_one_target_end_in_any_order(library):
    original, target = library.answer, _patches.Target("some_library", "answer")
    owner = nn.Module()
    with adding(target, 10).applied():
        adding(target, 100).keep_for(owner)
        assert library.answer() == 111
    assert library.answer() == 101
    del owner
    gc.collect()
    assert library.answer is original


def test_another_librarys_wrapper_outlasts_a_patch(library):
    with adding(_patches.Target("some_library", "answer"), 0).applied():
        inner = library.answer
        library.answer = theirs = lambda: -inner()
    assert library.answer is theirs and theirs() == -1


@pytest.mark.parametrize("before", [None, "0", "1"])
def test_the_environment_is_put_back_also_after_an_error(monkeypatch, before):
    name = "HF_DEACTIVATE_ASYNC_LOAD"
    monkeypatch.delenv(name, raising=False)
    if before is not None:
        monkeypatch.setenv(name, before)
    with pytest.raises(KeyError), memx.loading():
        assert os.environ[name] == "1"
        raise KeyError
    assert os.environ.get(name) == before
