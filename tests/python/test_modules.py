import copy

import pytest
import safetensors.torch
import torch
from models import DISTILGPT2, folder_of, is_managed, load_plain, logits_of, plain, size_of
from torch import nn

import memx

pytestmark = pytest.mark.usefixtures("own_budget")


class Network(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)
        self.second.weight = self.first.weight
        self.first.bias.requires_grad_(False)
        self.norm = nn.BatchNorm1d(width)
        self.register_buffer("scale", torch.full((width,), 2.0, device="cpu"), persistent=False)

    def forward(self, inputs):
        return self.second(self.norm(self.first(inputs))) * self.scale


@pytest.fixture
def original():
    return Network()


def save(state, tmp_path):
    path = tmp_path / "network.safetensors"
    safetensors.torch.save_file({name: each.clone() for name, each in state.items()}, path)
    return path


def assert_trains_alike(*networks):
    inputs = torch.randn(4, 128)
    for network in networks:
        optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
        network(inputs).square().mean().backward()
        optimizer.step()
    memx.sleep(networks[0], disk=True)
    torch.testing.assert_close(*(each.state_dict() for each in networks), rtol=0, atol=0)


@pytest.mark.parametrize("left_out", ["first.weight", "second.weight", None])
def test_a_module_on_the_meta_device_is_loaded_and_stays_tied(original, tmp_path, left_out):
    state = {name: each for name, each in original.state_dict().items() if name != left_out}
    with torch.device("meta"):
        network = Network()
        assert memx.load_into(network, save(state, tmp_path)) == ([], [])
    assert network.first.weight is network.second.weight
    assert not network.first.bias.requires_grad
    assert all(map(is_managed, network.state_dict().values()))
    assert_trains_alike(network, original)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("norm.bias"), "the file lacks norm.bias"),
        (lambda state: state.update(extra=torch.ones(1)), "the module lacks extra"),
        (lambda state: state.update({"norm.bias": torch.ones(3)}), r"is \[3\], not \[128\]"),
        (lambda state: state.update({"norm.bias": torch.ones(128).int()}), "gradient"),
        (lambda state: state.update({"second.weight": torch.ones(128, 128)}), "tied .* differ"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(original, tmp_path, change, message):
    state = original.state_dict()
    change(state)
    with pytest.raises(memx.Error, match=f"network.safetensors: .*{message}"):
        memx.load_into(original, save(state, tmp_path))
    assert not any(map(is_managed, original.state_dict().values()))


def test_a_loose_load_reports_what_it_left_out(original, tmp_path):
    state = original.state_dict()
    state["extra"] = state.pop("norm.bias")
    result = memx.load_into(original, save(state, tmp_path), strict=False)
    assert result == (["norm.bias"], ["extra"])
    assert is_managed(original.norm.weight) and not is_managed(original.norm.bias)


def test_moved_tensors_keep_their_identity_and_what_they_share(original):
    original.register_buffer("corner", original.first.weight.detach()[8:, 8:].t())
    network = copy.deepcopy(original)
    network.corner = network.first.weight.detach()[8:, 8:].t()
    weight = network.first.weight
    assert memx.manage(network) is network
    assert weight is network.first.weight is network.second.weight
    assert is_managed(weight) and not is_managed(network.first.bias)
    address = weight.data_ptr()
    assert memx.manage(network).first.weight.data_ptr() == address
    assert_trains_alike(network, original)


def test_a_loaded_model_moves_into_a_quarter_of_its_size():
    budget = size_of(DISTILGPT2) // 4
    model = memx.manage(load_plain(folder_of(DISTILGPT2)), budget=budget)
    assert all(is_managed(each) for each in model.parameters() if each.dim() == 2)
    assert torch.equal(logits_of(model), logits_of(plain(DISTILGPT2)))
    assert memx.stats().used_bytes <= budget


@torch.no_grad()
def test_a_module_made_in_inference_mode_still_runs_outside_it():
    with torch.inference_mode():
        layer = nn.Linear(256, 256)
    inputs = torch.randn(3, 256)
    expected = layer(inputs)
    assert is_managed(memx.manage(layer).weight)
    assert torch.equal(layer(inputs), expected)
