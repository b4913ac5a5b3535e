"""The meta device stands in for a GPU, and a dispatch mode shows what its driver would get."""

import pytest
import safetensors.torch
import torch
from models import is_managed
from torch.utils._python_dispatch import TorchDispatchMode

import memx
from memx._torch import device_copies

to = device_copies._wrap_transfer(torch.Tensor.to)
copy_ = device_copies._wrap_copy(torch.Tensor.copy_)


class Driver(TorchDispatchMode):
    """Keeps the device's memory in a tensor of the host."""

    def __init__(self, memory):
        super().__init__()
        self.memory = memory
        self.host_tensors = []
        self.held = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is not torch.ops.aten.copy_.default:
            return function(*arguments, **options or {})
        pair = arguments[:2]
        if any(each.is_meta for each in pair):
            self.host_tensors += [each for each in pair if each.is_cpu]
            self.held.append(memx.stats().held_bytes)
        function(*(self.stand_in(each) if each.is_meta else each for each in pair))
        return pair[0]

    def stand_in(self, tensor):
        return self.memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.setattr(device_copies, "_BUFFER_SIZE", 4096)
    monkeypatch.setattr(device_copies, "_DEVICES_WITHOUT_DATA", ())
    safetensors.torch.save_file({"w": torch.randn(3, 50, 400)}, tmp_path / "w")
    return memx.load_file(tmp_path / "w")["w"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("view", [lambda w: w, lambda w: w.mT, lambda w: w[1, 2, 3]])
def test_a_transfer_gives_the_driver_only_small_ordinary_tensors(weights, view, dtype):
    source = view(weights)
    with Driver(torch.zeros(weights.numel(), dtype=dtype)) as driver:
        result = to(source, "meta", dtype)
    assert result.stride() == source.to("meta").stride()
    assert torch.equal(driver.stand_in(result), source.to(dtype))
    assert all(each.nbytes <= 4096 and not is_managed(each) for each in driver.host_tensors)


def test_copies_go_both_ways_and_broadcast(weights):
    on_device, row = torch.empty_like(weights, device="meta"), weights[2, 7].clone()
    with Driver(torch.zeros(weights.numel())) as driver:
        copy_(on_device, weights[2, 7])
        assert copy_(weights, on_device) is weights
    assert torch.equal(weights, row.expand_as(weights))
    assert not any(map(is_managed, driver.host_tensors))


def test_a_transfer_that_autograd_follows_holds_the_tensor(weights):
    with Driver(torch.zeros(weights.numel())) as driver:
        assert to(weights.requires_grad_(), "meta").grad_fn is not None
    assert driver.held[0] >= weights.nbytes


def test_a_transfer_to_the_meta_device_reads_nothing(weights, monkeypatch):
    monkeypatch.undo()
    faults = memx.stats().faults
    assert to(weights, "meta").shape == weights.shape
    assert memx.stats().faults == faults


def test_other_calls_are_left_alone(weights):
    assert to(weights, "cpu") is weights
    assert torch.equal(to(weights, torch.float64), weights.double())
    assert to(torch.ones(2), device="meta").is_meta
