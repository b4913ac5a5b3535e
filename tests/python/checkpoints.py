"""Models' files as their own packages write them, and the check that memx reads them alike."""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

import memx

# Capsules that earlier versions built. They must open for good.
GOLDEN = Path(__file__).with_name("golden")


def weights(*names, size=5000):
    """Arrays that differ by their names."""
    return {
        name: np.random.default_rng(list(name.encode())).random(size, np.float32) for name in names
    }


def save(path, tensors, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, path, **options)
    return path


def save_shards(folder, *shards, stem="model"):
    """Returns the index."""
    weight_map = {}
    for number, tensors in enumerate(shards, 1):
        name = f"{stem}-{number:05}-of-{len(shards):05}.safetensors"
        save(folder / name, tensors)
        weight_map |= dict.fromkeys(tensors, name)
    index = folder / f"{stem}.safetensors.index.json"
    index.write_text(
        json.dumps({"metadata": {"total_size": 0}, "weight_map": weight_map}, indent=2)
    )
    return index


def save_gguf(path, tensors, *, alignment=None, metadata=lambda _writer: None, **options):
    """A tensor is an array, or its bytes in rows and its type. Returns the first part."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    metadata(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def tool(*arguments):
    command = ["memx-capsule", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def assert_loads(path, expected):
    loaded = memx.load_file(path, framework="numpy", writable=False)
    assert loaded.keys() == expected.keys()
    for name, array in loaded.items():
        assert (array.dtype, array.shape) == (expected[name].dtype, expected[name].shape), name
        assert array.tobytes() == expected[name].tobytes(), name
        assert array.size == 0 or array.ctypes.data % 64 == 0


def contents_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_round_trip(source, expected, scratch):
    """The source and its capsule load alike. Returns the files that the capsule gives back."""
    assert_loads(source, expected)
    capsule, restored = scratch / "packed.memx", scratch / "restored"
    for command in (["build", source, "-o", capsule], ["extract", capsule, "-o", restored]):
        result = tool(*command)
        assert result.returncode == 0, result.stderr
    assert_loads(capsule, expected)
    assert memx.load_metadata(capsule) == memx.load_metadata(source)
    return contents_of(restored)


def assert_refused(source, code, culprit, *words):
    """By the library and by the tool, in the same words, which lead with the file at fault."""
    with pytest.raises(memx.Error) as failure:
        memx.load_file(source, framework="numpy")
    message = str(failure.value)
    assert failure.value.errno == code, message
    assert message.startswith(f"{culprit}: ")
    assert all(word in message for word in words), message
    output = source.parent / "never.memx"
    result = tool("build", source, "-o", output)
    assert result.returncode != 0
    assert message in result.stderr
    assert not output.exists()
