"""Single files: safetensors and GGUF, checked against the packages that define them."""

import errno
import gzip
import json
import pickle
import struct

import gguf
import numpy as np
import pytest
import torch
from checkpoints import (
    GOLDEN,
    assert_loads,
    assert_refused,
    assert_round_trip,
    save,
    save_gguf,
    tool,
    weights,
)

import memx

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def read_by_gguf(*paths):
    return {each.name: each.data for path in paths for each in gguf.GGUFReader(path).tensors}


def patch(path, old, new):
    contents = path.read_bytes()
    assert contents.count(old) == 1
    path.write_bytes(contents.replace(old, new))


@pytest.mark.parametrize("metadata", [None, {}, {"note": 'a "long" \\ é\n' * 300_000}])
def test_odd_safetensors_load_with_their_metadata(tmp_path, metadata):
    tensors = weights("层.0.权重", "🙂", "", 'a"b\\c\n', "a/b") | {
        "scalar": np.array(1.5),
        "empty": np.ones((3, 0), np.int8),
        "deep": np.ones((1,) * 30 + (3,), np.complex64),
        "truth": np.array([True, False, True]),
    }
    path = save(tmp_path / "misnamed.gguf", tensors, metadata=metadata)
    assert assert_round_trip(path, tensors, tmp_path) == {path.name: path.read_bytes()}
    assert memx.load_metadata(path) == (metadata or {})


@pytest.mark.parametrize(("before", "after"), [(b"", b""), (b"", b"\0" * 5), (b" \n", b" \r\n")])
def test_a_header_may_have_any_padding_and_order(tmp_path, before, after):
    data = random_bytes(40_003)
    header = {
        "last": {"data_offsets": [3, 40_003], "shape": [10_000], "dtype": "I32"},
        "__metadata__": None,
        "first": {"dtype": "F6_E2M3", "shape": [2, 2], "data_offsets": [0, 3]},
        "new": {"dtype": "F3", "shape": [0, 7], "data_offsets": [3, 3]},
    }
    text = before + json.dumps(header).encode() + after
    (tmp_path / "x").write_bytes(struct.pack("<Q", len(text)) + text + data.tobytes())
    expected = {"first": data[:3], "last": data[3:].view(np.int32), "new": data[:0]}
    assert_round_trip(tmp_path / "x", expected, tmp_path)


@pytest.mark.parametrize("alignment", [None, 1, 8, 4096])
@pytest.mark.parametrize("version", [2, 3])
def test_every_gguf_type_loads_as_its_package_reads_it(tmp_path, monkeypatch, alignment, version):
    # Up to 0.19 the package disagrees with ggml here.
    monkeypatch.setitem(gguf.GGML_QUANT_SIZES, gguf.GGMLQuantizationType.Q8_1, (32, 36))
    tensors = {
        kind.name: (random_bytes(2, 3, 5 * size), kind)
        for kind, (_, size) in gguf.GGML_QUANT_SIZES.items()
    }
    path = save_gguf(tmp_path / "model.bin", tensors, alignment=alignment)
    patch(path, b"GGUF\3\0\0\0", b"GGUF" + struct.pack("<I", version))
    expected = read_by_gguf(path)
    expected["BF16"] = expected["BF16"].view([("bfloat16", "u2")])
    if "F8_E4M3" in expected:
        expected["F8_E4M3"] = expected["F8_E4M3"].view([("float8_e4m3fn", "u1")])
    assert assert_round_trip(path, expected, tmp_path) == {path.name: path.read_bytes()}


@pytest.mark.parametrize(
    ("number", "name", "elements", "size"),
    [(9, "Q8_1", 32, 36), (42, "Q2_0", 64, 18), (43, "F8_E4M3", 1, 1)],
)
def test_types_that_the_package_lacks_have_the_blocks_of_ggml(
    tmp_path, number, name, elements, size
):
    data = random_bytes(3, 5 * size)
    path = save_gguf(tmp_path / "model.gguf", {"a": data.view(np.int8)} | weights("b"))
    as_written = struct.pack("<QQI", 5 * size, 3, gguf.GGMLQuantizationType.I8)
    patch(path, as_written, struct.pack("<QQI", 5 * elements, 3, number))
    tensor = json.loads(tool("info", path, "--json").stdout)["tensors"][0]
    assert (tensor["dtype"], tensor["shape"]) == (name, [3, 5 * elements])
    expected = data.view([("float8_e4m3fn", "u1")]) if name == "F8_E4M3" else data
    assert_round_trip(path, {"a": expected} | weights("b"), tmp_path)


def test_a_capsule_keeps_the_types_and_sizes_that_it_was_built_with(tmp_path):
    """Then Q8_1 had blocks of 40 bytes, and type 42 was unknown."""
    capsule = GOLDEN / "gguf_types_1.memx"
    counting = np.arange(160, dtype=np.uint8)
    assert_loads(capsule, {"q8_1": counting.reshape(2, 80), "q2_0": counting})
    assert memx.load_metadata(capsule) == {"general.architecture": "llama"}
    assert tool("extract", capsule, "-o", tmp_path).returncode == 0
    assert (tmp_path / "model.gguf").read_bytes().endswith(2 * counting.tobytes())


def test_gguf_needs_no_padding_at_its_end(tmp_path):
    tensors = weights("a", "b", size=3) | {"empty": np.ones(0, np.float32)}
    path = save_gguf(tmp_path / "model.gguf", tensors)
    path.write_bytes(path.read_bytes()[:-20])
    assert_round_trip(path, tensors, tmp_path)
    vocabulary = save_gguf(tmp_path / "vocabulary.gguf", {})
    vocabulary.write_bytes(vocabulary.read_bytes().rstrip(b"\0"))
    assert_loads(vocabulary, {})


def test_an_unknown_gguf_type_reaches_to_the_next_tensor(tmp_path):
    tensors = {
        name: (random_bytes(rows, 34), Q8_0) for name, rows in [("a", 3), ("b", 2), ("c", 16)]
    }
    path = save_gguf(tmp_path / "model.gguf", tensors)
    for rows in (3, 16):
        patch(path, struct.pack("<QQI", 32, rows, Q8_0), struct.pack("<QQI", 32, rows, 999))
    a, b, c = (data for data, _ in tensors.values())
    expected = {"a": np.pad(a.ravel(), (0, 26)), "b": b, "c": c.ravel()}
    assert_round_trip(path, expected, tmp_path)


def test_gguf_metadata_comes_out_as_its_package_reads_it(tmp_path):
    def metadata(writer):
        writer.add_array("tokens", [f'▁"{number}\\\n\x1b' for number in range(20_000)])
        writer.add_array("scores", [number / 7 for number in range(20_000)])
        for kind in ("uint8", "uint16", "uint32", "uint64", "float32", "float64", "bool"):
            getattr(writer, f"add_{kind}")(kind, 1)
        for bits in (8, 16, 32, 64):
            getattr(writer, f"add_int{bits}")(f"int{bits}", -(1 << bits - 1))

    path = save_gguf(tmp_path / "model.gguf", weights("a"), metadata=metadata)
    fields = gguf.GGUFReader(path).fields.items()
    expected = {key: field.contents() for key, field in fields if not key.startswith("GGUF.")}
    assert repr(memx.load_metadata(path)) == repr(expected)
    assert_round_trip(path, weights("a"), tmp_path)


def test_gguf_metadata_is_always_valid_json(tmp_path):
    def metadata(writer):
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_float32("nan", float("nan"))
        writer.add_string("latin", b"caf\xe9")

    found = memx.load_metadata(save_gguf(tmp_path / "model.gguf", {}, metadata=metadata))
    assert (found["nested"], found["nan"], found["latin"]) == ([[1, 2], [3]], None, "caf\ufffd")


@pytest.mark.parametrize("alignment", [None, 8, 256])
@pytest.mark.parametrize("small_first_shard", [False, True])
def test_a_split_gguf_opens_from_any_part(tmp_path, alignment, small_first_shard):
    tensors = weights(*"abcde", size=5001)
    folder = tmp_path / "model"
    folder.mkdir()
    options = {"split_max_tensors": 2, "small_first_shard": small_first_shard}
    save_gguf(folder / "model.gguf", tensors, alignment=alignment, **options)
    parts = sorted(folder.iterdir())
    for source in (folder, *parts):
        assert_loads(source, tensors)
        assert memx.load_metadata(source)["general.architecture"] == "llama"
    restored = assert_round_trip(parts[-1], tensors, tmp_path)
    assert restored == {part.name: part.read_bytes() for part in parts}


def test_a_split_gguf_must_be_whole(tmp_path):
    save_gguf(tmp_path / "m.gguf", weights(*"abc"), split_max_tensors=1)
    first, second, third = sorted(tmp_path.iterdir())
    renamed = second.rename(tmp_path / "renamed")
    assert_refused(first, errno.ENOENT, second, "shard is missing", "download")
    assert_refused(renamed, errno.EINVAL, renamed, "part 2 of 3", "NAME-00002-of-00003.gguf")
    second.write_bytes(third.read_bytes())
    assert_refused(first, errno.EINVAL, second, "is not part 2 of 3")
    renamed.rename(second)
    patch(first, b"tensors.count\5\0\0\0\3", b"tensors.count\5\0\0\0\4")
    assert_refused(first, errno.EINVAL, first, "expected 4 tensors in all parts, found 3")


def test_unusable_gguf_files_are_refused_with_the_cure(tmp_path):
    tensors = weights("a", "b", size=64)
    path = save_gguf(tmp_path / "model.gguf", tensors, endianess=gguf.GGUFEndian.BIG)
    assert_refused(path, errno.EINVAL, path, "big-endian", "gguf-convert-endian")
    second = struct.pack("<QIQ", 64, 0, 256)
    for old, new, code, words in [
        (b"GGUF\3", b"GGUF\1", errno.EINVAL, ["version 1", "convert"]),
        (b"GGUF\3", b"GGUF\4", errno.EINVAL, ["version 4", "upgrade memx"]),
        (second, struct.pack("<QIQ", 64, 0, 224), errno.EINVAL, ['"b" overlaps "a"', "again"]),
        (second, struct.pack("<QIQ", 64, 0, 1 << 20), errno.EIO, ['"b" is out of range']),
        (second, struct.pack("<QIq", 64, 0, -32), errno.EINVAL, ["offset that is out of range"]),
        (second, struct.pack("<QIQ", 1 << 62, 0, 256), errno.EINVAL, ["too large"]),
        (second, struct.pack("<QIQ", 33, Q8_0, 256), errno.EINVAL, ["inside a Q8_0 block"]),
        (b"alignment\4\0\0\0\x20", b"alignment\4\0\0\0\0", errno.EINVAL, ["general.alignment"]),
    ]:
        patch(save_gguf(path, tensors, alignment=32), old, new)
        assert_refused(path, code, path, *words)


@pytest.mark.parametrize("write", [save, save_gguf])
def test_a_download_that_ends_anywhere_is_refused(tmp_path, write):
    path = write(tmp_path / "model", weights("a", "b", size=8))
    whole = path.read_bytes()
    for size in range(4, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(memx.Error, match=rf"truncated: expected at least \d+ .*found {size};"):
            memx.load_file(path, framework="numpy")
    assert_refused(path, errno.EIO, path, f"{len(whole)} bytes, found {len(whole) - 1}", "again")


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\nsize 1\r\n"


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize(
    ("contents", "code", "words"),
    [
        (b"", errno.EIO, ["is empty", "download it again"]),
        (bytes(5000), errno.EINVAL, ["zeros", "download it again"]),
        (LFS_POINTER, errno.EINVAL, ["Git LFS pointer", "git lfs pull"]),
        (b"\xef\xbb\xbf\n <!doctype HTML><html>", errno.EINVAL, ["web page", "/resolve/"]),
        (b'{"error":"Invalid credentials"}', errno.EINVAL, ["error message", "logged in"]),
        (gzip.compress(b"weights", mtime=0), errno.EINVAL, ["archive", "unpack"]),
        (b"tjgg\3\0\0\0" + bytes(9), errno.EINVAL, ["GGML", "convert"]),
    ],
    ids=["empty", "zeros", "lfs", "html", "error", "gzip", "ggml"],
)
def test_what_is_saved_in_place_of_a_model_is_named(tmp_path, in_folder, contents, code, words):
    path = tmp_path / "model" / "weights.safetensors"
    path.parent.mkdir()
    path.write_bytes(contents)
    assert_refused(path.parent if in_folder else path, code, path, *words)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    "write",
    [
        torch.save,
        lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
        lambda value, path: path.write_bytes(pickle.dumps(value)),
    ],
    ids=["zip", "legacy", "plain"],
)
def test_a_pickle_is_refused_and_never_run(tmp_path, write):
    path = tmp_path / "model" / "pytorch_model.bin"
    path.parent.mkdir()
    write({"a": Touches(tmp_path / "ran")}, path)
    for source in (path, path.parent):
        assert_refused(source, errno.EINVAL, path, "pickle", "safetensors.torch.save_file")
    assert not (tmp_path / "ran").exists()
