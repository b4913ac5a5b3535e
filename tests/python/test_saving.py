import errno
import io
import os
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from models import MIB, SMOLLM, folder_of, load_plain, logits_of, run_program, small_model

import memx

pytestmark = pytest.mark.usefixtures("own_budget")


@pytest.fixture
def weights():
    return {
        "large": torch.randn(10 * MIB),
        "odd": torch.arange(3, dtype=torch.uint8),
        "scalar": torch.tensor(2.5, dtype=torch.float64),
        "empty": torch.empty(0, 3),
        "hälfte": torch.randn(5, 7).bfloat16(),
    }


@pytest.fixture
def path(tmp_path, weights):
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@torch.no_grad()
def test_a_changed_model_is_saved_onto_its_own_folder(tmp_path):
    folder = shutil.copytree(folder_of(SMOLLM), tmp_path / "model")
    model, expected = memx.from_pretrained(folder, budget="32MiB"), load_plain(folder)
    for each in (model, expected):
        each.model.layers[3].mlp.up_proj.weight.mul_(2)
    model.save_pretrained(folder)
    assert torch.equal(logits_of(load_plain(folder)), logits_of(expected))
    torch.save(model.state_dict(), folder / "state.pt")
    state = torch.load(folder / "state.pt")
    assert_equal(state, expected.state_dict())
    assert state["lm_head.weight"].data_ptr() == state["model.embed_tokens.weight"].data_ptr()
    assert torch.equal(logits_of(model), logits_of(expected))
    shutil.rmtree(folder)


def test_saving_may_delete_the_shards_that_a_model_reads(tmp_path):
    original = small_model()
    original.save_pretrained(tmp_path, max_shard_size="1MB")
    model = memx.from_pretrained(tmp_path)
    model.save_pretrained(tmp_path, max_shard_size="4MB")
    memx.sleep(model, disk=True)
    for each in (model, load_plain(tmp_path)):
        assert torch.equal(logits_of(each), logits_of(original))


@pytest.mark.parametrize(
    ("save", "load"),
    [(torch.save, torch.load), (safetensors.torch.save_file, safetensors.torch.load_file)],
    ids=["torch", "safetensors"],
)
def test_saving_onto_the_open_file_keeps_both(path, weights, save, load):
    path = path.rename(path.with_suffix(".weights"))
    path.chmod(0o640)
    tensors, bystander = memx.load_file(path, budget="16MiB"), memx.load_file(path)
    tensors["large"][::1000] += 1
    changed = weights | {"large": weights["large"].clone()}
    changed["large"][::1000] += 1
    save(tensors, path)
    memx.sleep([tensors, bystander], disk=True)
    assert_equal(load(path), changed)
    assert_equal(tensors, changed)
    assert_equal(bystander, weights)
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_failed_save_leaves_the_file_as_it_was(path):
    tensors, before = memx.load_file(path), path.read_bytes()
    with pytest.raises(AttributeError, match="local object"):
        torch.save([tensors, lambda: None], path)
    with pytest.raises(TypeError):
        safetensors.torch.save_file(tensors, path, metadata={"not text": 1})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_other_writers_are_refused_until_the_file_is_closed(path, weights, tmp_path):
    tensors = memx.load_file(path)
    (tmp_path / "link").symlink_to(path)
    for write in (
        lambda: path.write_bytes(b""),
        lambda: open(tmp_path / "link", "r+b").close(),
        lambda: os.truncate(path, 0),
        lambda: shutil.copyfile(__file__, path),
        lambda: torch.save({}, path, _use_new_zipfile_serialization=False),
    ):
        with pytest.raises(memx.Error, match="os.replace") as failure:
            write()
        assert failure.value.errno == errno.ETXTBSY
    assert_equal(tensors, weights)
    del tensors, failure
    path.write_bytes(b"")


def test_metadata_arrays_and_buffers_are_saved(path, weights, tmp_path):
    array = memx.load_file(path, framework="numpy")["large"]
    safetensors.numpy.save_file({"array": array}, tmp_path / "array", metadata={"by": "me"})
    with safetensors.safe_open(tmp_path / "array", "numpy") as file:
        assert file.metadata() == {"by": "me"}
        assert np.array_equal(file.get_tensor("array"), weights["large"].numpy())
    buffer = io.BytesIO()
    torch.save(memx.load_file(path)["hälfte"], buffer)
    assert buffer.tell() < 4096
    assert_equal(torch.load(io.BytesIO(buffer.getvalue())), weights["hälfte"])


@pytest.mark.parametrize("faults", ["auto", "signal"])
def test_saving_and_sending_need_no_privilege(path, weights, tmp_path, monkeypatch, faults):
    monkeypatch.setenv("MEMX_FAULTS", faults)
    path.chmod(0o644)
    run_program("system_calls.py", path, tmp_path)
    assert_equal(torch.load(tmp_path / "by_name.pt"), weights)
    assert_equal(torch.load(tmp_path / "by_file.pt"), weights)
    assert_equal(safetensors.torch.load_file(tmp_path / "saved.safetensors"), weights)
    array = weights["large"].numpy()
    assert np.array_equal(np.load(tmp_path / "array.npy"), array)
    assert np.array_equal(pickle.loads((tmp_path / "array.pickle").read_bytes()), array)
    assert (tmp_path / "received").read_bytes() == array.tobytes()
