import errno
import gc
import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from models import build_capsule

import memx
from memx._memory.dtypes import DTYPES

pytestmark = pytest.mark.usefixtures("own_budget")


@pytest.fixture
def path(tmp_path):
    tensors = {
        "counts": torch.arange(1 << 20),
        "scalar": torch.tensor(1.5),
        "none": torch.ones(0, 2),
    }
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def write_raw(path, dtype, shape, data):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + data)
    return path


@pytest.mark.parametrize("name", DTYPES.values())
def test_every_dtype_loads_as_safetensors_wrote_it(tmp_path, name):
    bits = torch.randint(2 if name == "bool" else 256, (3, 16), dtype=torch.uint8)
    original = bits.view(getattr(torch, name))
    safetensors.torch.save_file({"x": original}, tmp_path / "first")
    tensor = memx.load_file(tmp_path / "first")["x"]
    assert (tensor.dtype, tensor.shape) == (original.dtype, original.shape)
    assert torch.equal(tensor.view(torch.uint8), bits)

    array = memx.load_file(tmp_path / "first", framework="numpy")["x"]
    assert name in (array.dtype.names or [array.dtype.name])
    assert (array.shape, array.tobytes()) == (original.shape, bits.numpy().tobytes())

    safetensors.torch.save_file({"x": tensor}, tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_a_file_a_capsule_and_a_folder_load_alike(path, framework):
    expected = safetensors.torch.load_file(path)
    for source in (str(path), build_capsule(path, path.with_name("packed")), path.parent):
        loaded = memx.load_file(source, framework=framework)
        torch.testing.assert_close({k: torch.as_tensor(v) for k, v in loaded.items()}, expected)


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_the_last_view_keeps_the_memory_alive(path, framework):
    before = memx.stats().managed_bytes
    view = memx.load_file(path, framework=framework)["counts"][-3:]
    path.unlink()
    gc.collect()
    view[0] = 7
    memx.sleep(view, disk=True)
    assert view.tolist() == [7, (1 << 20) - 2, (1 << 20) - 1]
    del view
    assert memx.stats().managed_bytes == before


def test_tensors_outlive_the_exit_handlers(path):
    program = (
        "import atexit, sys; atexit.register(lambda: print(counts[-1]));"
        "import memx; counts = memx.load_file(sys.argv[1], framework='numpy')['counts']"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, path], timeout=60)
    assert int(printed) == (1 << 20) - 1


def test_writes_never_reach_the_file(path):
    before = path.read_bytes()
    counts = memx.load_file(path)["counts"].neg_()
    memx.sleep(counts, disk=True)
    assert torch.equal(counts, -torch.arange(1 << 20))
    assert path.read_bytes() == before


def test_a_read_only_array_cannot_be_written(path):
    counts = memx.load_file(path, framework="numpy", writable=False)["counts"]
    with pytest.raises(ValueError, match="read-only"):
        counts[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        counts.flags.writeable = True


def test_a_write_to_a_read_only_tensor_ends_the_process_with_the_cure(path):
    program = "import memx, sys; memx.load_file(sys.argv[1], writable=False)['counts'][0] = 1"
    command = [sys.executable, "-c", program, path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=path.parent)
    assert result.returncode < 0
    assert "writable" in result.stderr.lower()


def test_numpy_cannot_take_bfloat16_for_integers(tmp_path):
    array = memx.load_file(write_raw(tmp_path / "x", "BF16", [1], b"\x80\x3f"), framework="numpy")
    with pytest.raises(TypeError):
        np.negative(array["x"])
    assert array["x"].view(np.uint16) == 0x3F80


def test_bad_files_are_named_with_the_cause(tmp_path):
    (tmp_path / "text").write_text("These are not the weights you are looking for.")
    (tmp_path / "list.json").write_text("[]")
    (tmp_path / "outside.json").write_text('{"weight_map": {"x": "../x"}}')
    (tmp_path / "twice.json").write_text('{"weight_map": {"x": "one", "y": "two"}}')
    for name in ("one", "two"):
        write_raw(tmp_path / name, "U8", [1], b"a")
    for name, code, message in [
        ("absent", errno.ENOENT, "absent"),
        ("text", errno.EINVAL, "text"),
        ("list.json", errno.EINVAL, "list.json: is not an index"),
        ("outside.json", errno.EINVAL, "outside.json: .*inside its folder"),
        ("twice.json", errno.EINVAL, 'twice.json: lists tensor "y" in two'),
    ]:
        with pytest.raises(memx.Error, match=message) as failure:
            memx.load_file(tmp_path / name)
        assert failure.value.errno == code
    with pytest.raises(ValueError, match="framework"):
        memx.load_file(tmp_path / "one", framework="jax")
