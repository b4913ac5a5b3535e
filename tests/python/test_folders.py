"""Models of several files: shards, folders, pipelines and the hub's cache."""

import errno
import gc
import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest
import tokenizers
import torch
import transformers
from checkpoints import (
    GOLDEN,
    assert_loads,
    assert_refused,
    assert_round_trip,
    contents_of,
    save,
    save_gguf,
    save_shards,
    tool,
    weights,
)
from models import build_capsule, logits_of, small_model

import memx

SHARDS = weights("layers.0.a", "layers.2.a"), weights("layers.1.a") | weights("norm", size=3)
ALL = SHARDS[0] | SHARDS[1]


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "my model"
    path.mkdir()
    return path


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_folder_carries_all_but_other_weights_and_private_folders(folder, tmp_path):
    save_shards(folder, *SHARDS)
    write(folder, {"config.json": "{}", ".gitattributes": "x", "a/b/é.txt": "y" * 50_000, "0": ""})
    expected = contents_of(folder)
    write(folder, {".git/HEAD": "x", "onnx/model.onnx": "x"})
    save(folder / "consolidated.safetensors", weights("other"))
    save(folder / "checkpoint-1/model.safetensors", weights("other"))
    torch.save({}, folder / "pytorch_model.bin")
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(folder)
    assert assert_round_trip(folder, ALL, tmp_path) == expected


def test_a_link_to_a_private_file_is_named_and_packed_only_on_request(folder, tmp_path):
    save_shards(folder, *SHARDS)
    expected = contents_of(folder)
    write(tmp_path, {"key": "private"})
    (folder / "notes.txt").symlink_to(tmp_path / "key")
    assert assert_round_trip(folder, ALL, tmp_path) == expected
    named = tool("build", folder, "-o", tmp_path / "named.memx").stderr
    assert f"skipped notes.txt: a link out of the folder, to {tmp_path / 'key'}" in named

    assert tool("build", folder, "-o", tmp_path / "all.memx", "--all-links").stderr == ""
    tool("extract", tmp_path / "all.memx", "-o", tmp_path / "all")
    assert contents_of(tmp_path / "all") == expected | {"notes.txt": b"private"}


def test_the_modules_of_a_sentence_transformer_are_carried(folder, tmp_path):
    save(folder / "model.safetensors", ALL)
    write(folder, {"modules.json": "[]", "2_Dense/config.json": "{}"})
    save(folder / "2_Dense/model.safetensors", weights("linear"))
    assert assert_round_trip(folder, ALL, tmp_path) == contents_of(folder)


def test_the_index_decides_between_copies_of_a_tensor(folder, tmp_path):
    index = save_shards(folder, {"norm": ALL["layers.0.a"]} | SHARDS[0], SHARDS[1])
    expected = contents_of(folder)
    write(folder, {"config.json": "{}"})
    assert assert_round_trip(index, ALL, tmp_path) == expected


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"\n\t{text}\n\n".encode(),
        lambda text: (
            text.replace('"model-', '" .\\\\MODEL-').replace("weight_", "Weight_").encode()
        ),
    ],
    ids=["bom-crlf", "spaces", "windows-names"],
)
def test_an_index_may_be_saved_as_editors_do(folder, resave):
    index = save_shards(folder, *SHARDS)
    index.write_bytes(resave(index.read_text()))
    assert_loads(folder, ALL)
    assert_loads(index.rename(folder / "any name.json"), ALL)
    assert_loads(folder, ALL)


@pytest.mark.parametrize("mark", ["\ufeff", ""], ids=["marked", "unmarked"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_an_index_in_utf_16_is_refused_as_such(folder, encoding, mark):
    index = save_shards(folder, *SHARDS)
    index.write_text(mark + index.read_text(), encoding)
    for source in (folder, index):
        assert_refused(source, errno.EINVAL, index, "is in UTF-16", "save it as UTF-8")
    if mark:
        renamed = index.rename(folder / "any name.json")
        assert_refused(folder, errno.EINVAL, renamed, "is in UTF-16")


def test_a_capsule_that_carries_an_index_in_utf_16_loads_whole(tmp_path):
    """It was built when memx read such an index."""
    capsule, restored = GOLDEN / "utf16_index_1.memx", tmp_path / "restored"
    tool("extract", capsule, "-o", restored)
    index = restored / "model.safetensors.index.json"
    assert_refused(restored, errno.EINVAL, index, "`iconv -f UTF-16 -t UTF-8`")
    index.write_bytes(subprocess.check_output(["iconv", "-f", "UTF-16", "-t", "UTF-8", index]))
    expected = transformers.AutoModelForCausalLM.from_pretrained(restored).state_dict()
    for loaded in (memx.from_pretrained(capsule).state_dict(), memx.load_file(capsule)):
        torch.testing.assert_close(dict(loaded), dict(expected), rtol=0, atol=0)


@pytest.mark.parametrize("variant", [None, "fp16"])
def test_a_capsule_whose_index_has_a_byte_order_mark_gives_the_model(folder, tmp_path, variant):
    original = small_model()
    original.save_pretrained(folder, max_shard_size="1MB", variant=variant)
    (index,) = folder.glob("*.index.*")
    index.write_text(index.read_text(), "utf-8-sig")
    model = memx.from_pretrained(build_capsule(folder, tmp_path / "m.memx"), variant=variant)
    assert torch.equal(logits_of(model), logits_of(original))


def test_numbered_shards_need_no_index_but_must_all_be_there(folder):
    save_shards(folder, *SHARDS).unlink()
    assert_loads(folder, ALL)
    first, second = sorted(folder.iterdir())
    assert_loads(first, SHARDS[0])
    shutil.copy(second, first)
    assert_refused(folder, errno.EINVAL, second, "is in another shard too", first.name)
    first.unlink()
    assert_refused(folder, errno.ENOENT, first, "shard is missing", "one of 2")


def test_faults_of_a_sharded_model_are_named(folder):
    index = save_shards(folder, *SHARDS)
    text, shard = index.read_text(), folder / "model-00002-of-00002.safetensors"
    for old, new, words in [
        ('"norm"', '"absent"', ['lists tensor "absent"', shard.name, "download"]),
        ('"model-00002', '"../my model/model-00002', ["inside its folder"]),
        ('"model-00002', f'"{folder}/model-00002', ["inside its folder"]),
        ('"norm"', '"layers.0.a"', ["in two shards"]),
        ('{\n  "metadata', '// a note\n{"metadata', ["not valid JSON at line 1"]),
        ('"norm":', '"norm"', ["not valid JSON at line 9"]),
    ]:
        index.write_text(text.replace(old, new))
        assert_refused(folder, errno.EINVAL, index, *words)
    index.write_text(text)
    shard.write_bytes(shard.read_bytes()[:-1])
    assert_refused(folder, errno.EIO, shard, "truncated")
    shard.unlink()
    assert_refused(folder, errno.ENOENT, shard, "shard is missing", str(index), "download")
    shard.symlink_to("../blobs/gone")
    assert_refused(folder, errno.ENOENT, shard, "dangling link to ../blobs/gone", "download")


def test_a_folder_with_no_one_model_says_what_to_give(folder):
    save_gguf(folder / "q4.gguf", weights("a"))
    write(folder, {"._q4.gguf": "what macOS leaves"})
    assert_loads(folder, weights("a"))
    assert_refused(folder.parent, errno.ENOENT, folder.parent, f"such as {folder}/")
    save_gguf(folder / "q8.gguf", weights("b"))
    assert_refused(folder, errno.EINVAL, folder, "2 models", "q4.gguf and q8.gguf", "path of one")


def test_only_a_capsule_needs_the_tokenizer_to_be_there(folder, tmp_path):
    save(folder / "model.safetensors", ALL)
    write(folder, {"tokenizer.json": "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"})
    assert_loads(folder, ALL)
    assert "tokenizer.json: is a Git LFS" in tool("build", folder, "-o", tmp_path / "x").stderr
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.json").symlink_to("gone")
    assert_loads(folder, ALL)
    assert "tokenizer.json: is a dangling" in tool("build", folder, "-o", tmp_path / "x").stderr


def test_a_pipelines_tensors_are_named_by_their_subfolder(folder, tmp_path):
    names = json.dumps({"unet": ["diffusers", "UNet"], "text_encoder": ["transformers", "CLIP"]})
    write(folder, {"model_index.json": names, "vae/config.json": "{}", "scheduler/x.json": "{}"})
    save_shards(folder / "unet", *SHARDS, stem="diffusion_pytorch_model")
    save(folder / "vae/diffusion_pytorch_model.safetensors", weights("norm"))
    save(folder / "text_encoder/model.fp16.safetensors", SHARDS[0])
    files = contents_of(folder)
    save(folder / "vae/diffusion_pytorch_model.fp16.safetensors", weights("other"))
    for name in ("all-in-one", "loras/one", "loras/two"):
        save(folder / f"{name}.safetensors", weights("other"))
    components = {"unet": ALL, "vae": weights("norm"), "text_encoder": SHARDS[0]}
    expected = {f"{key}/{name}": part[name] for key, part in components.items() for name in part}
    assert assert_round_trip(folder, expected, tmp_path) == files
    order = [name.partition("/")[0] for name in memx.load_file(folder, framework="numpy")]
    assert order == sorted(order)

    write(folder, {"checker/config.json": "{}"})
    torch.save({}, folder / "checker/pytorch_model.bin")
    assert_refused(folder, errno.EINVAL, folder / "checker/pytorch_model.bin", "pickle")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_pipelines_components_are_the_members_that_name_a_class(folder, encoding):
    members = {
        "_name_or_path": "a_value",
        "unet": ["a_library", "UNet"],
        # json.dumps() escapes this name.
        "décodeur": ["diffusers", "Decoder"],
        "left_out": [None, None],
        "a_setting": {"nested": ["diffusers", "UNet"], "text": "x"},
    }
    (folder / "model_index.json").write_text(json.dumps(members), encoding)
    for name in ("unet", "décodeur", "a_value", "a_library", "left_out", "a_setting", "nested"):
        save(folder / name / "model.safetensors", weights("w"))
    assert_loads(folder, dict.fromkeys(["unet/w", "décodeur/w"], weights("w")["w"]))


@pytest.mark.parametrize(
    ("contents", "code", "cause"),
    [
        (b'{\n"unet": ["diffusers", "UNet"],\n}', errno.EINVAL, "not valid JSON at line 3"),
        (b'["unet"]', errno.EINVAL, "not a JSON object"),
        ('{"unet": ["diffusers", "UNet"]}'.encode("utf-16"), errno.EINVAL, "is in UTF-16"),
        (b'{"a":' + b"[" * 200, errno.EINVAL, "levels of nesting"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", errno.EINVAL, "Git LFS"),
        (b"", errno.EIO, "is empty"),
    ],
    ids=["comma", "list", "utf-16", "deep", "lfs", "empty"],
)
def test_a_pipelines_broken_index_is_named(folder, contents, code, cause):
    save(folder / "unet/model.safetensors", ALL)
    (folder / "model_index.json").write_bytes(contents)
    assert_refused(folder, code, folder / "model_index.json", cause)


def test_a_read_only_snapshot_of_links_to_blobs(folder, tmp_path):
    save_shards(folder, *SHARDS)
    write(folder, {"config.json": "{}", "same.json": "{}"})
    files, repository = contents_of(folder), tmp_path / "models--someone--model"
    write(repository, {"refs/main": "c0ffee", "blobs/unused": "", "snapshots/old/x": ""})
    snapshot = repository / "snapshots/c0ffee"
    snapshot.mkdir()
    for name, contents in files.items():
        blob = hashlib.sha256(contents).hexdigest()
        (repository / "blobs" / blob).write_bytes(contents)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    subprocess.run(["chmod", "-R", "a-w", repository], check=True)
    try:
        assert assert_round_trip(snapshot, ALL, tmp_path) == files
        assert_loads(repository, ALL)
        assert_loads(snapshot / "model.safetensors.index.json", ALL)
    finally:
        subprocess.run(["chmod", "-R", "u+w", repository], check=True)


def test_shards_that_are_capsules_join_the_plain_ones(folder):
    shards = [weights(f"{number}.a", f"{number}.b", size=300_001) for number in range(4)]
    save_shards(folder, *shards)
    for shard in sorted(folder.glob("*.safetensors"))[::2]:
        build_capsule(shard, shard.with_suffix(".memx"))
        shard.unlink()
    assert_loads(folder, {name: shard[name] for shard in shards for name in shard})


def test_every_open_shard_is_safe_from_writes_but_the_index_is_not_locked(folder):
    index = save_shards(folder, *SHARDS)
    tensors = memx.load_file(index, framework="numpy")
    for shard in folder.glob("*.safetensors"):
        with pytest.raises(memx.Error, match="cannot be written in place"):
            shard.write_bytes(b"")
    index.write_text("")
    assert tensors["norm"].tobytes() == ALL["norm"].tobytes()


def test_a_changed_shard_does_not_stop_the_reading_of_the_others(folder):
    first, last = weights("layers.0.a", size=1 << 21), weights("layers.1.a")
    tensors = memx.load_file(save_shards(folder, first, last), framework="numpy")
    subprocess.run(["truncate", "-s+1", folder / "model-00002-of-00002.safetensors"], check=True)
    assert tensors["layers.0.a"].tobytes() == first["layers.0.a"].tobytes()


def test_more_shards_than_descriptors(folder, tmp_path):
    save_shards(folder, *(weights(str(number), size=2) for number in range(1500)))
    program = "import memx, sys; print(len(memx.load_file(sys.argv[1], framework='numpy')))"

    def run(limit, *command):
        limited = ["bash", "-c", f'ulimit {limit} 256 && exec "$@"', "bash", *command]
        result = subprocess.run(limited, capture_output=True, text=True, timeout=60)
        return result.stdout + result.stderr

    assert run("-Sn", sys.executable, "-c", program, folder) == "1500\n"
    assert "`ulimit -n`), or pack" in run("-n", sys.executable, "-c", program, folder)
    run("-n", "memx-capsule", "build", folder, "-o", tmp_path / "one.memx")
    assert_loads(tmp_path / "one.memx", weights(*map(str, range(1500)), size=2))


def save_model_and_tokenizer(model_folder, tokenizer_folder):
    model = small_model()
    model.generation_config.max_new_tokens = 7
    model.save_pretrained(model_folder, max_shard_size="1MB")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tokenizer_folder)
    return model


@pytest.mark.parametrize("subfolders", [("", ""), ("text_encoder", "tokenizer")])
def test_a_capsule_alone_gives_the_model_and_its_tokenizer(folder, tmp_path, subfolders):
    original = save_model_and_tokenizer(*(folder / name for name in subfolders))
    if subfolders[0]:
        write(folder, {"model_index.json": "{}"})
    assert memx.load_tokenizer(folder, subfolder=subfolders[1])("b a").input_ids == [2, 1]
    capsule = build_capsule(folder, tmp_path / "alone.memx")
    shutil.rmtree(folder)
    write(tmp_path, {"config.json": json.dumps({"model_type": "gpt2"})})

    model = memx.from_pretrained(capsule, subfolder=subfolders[0])
    assert torch.equal(logits_of(model), logits_of(original))
    assert model.generation_config.max_new_tokens == 7
    tokenizer = memx.load_tokenizer(capsule, subfolder=subfolders[1])
    assert tokenizer("b a c").input_ids == [2, 1, 0]
    assert memx.load_tokenizer(tmp_path, subfolder=subfolders[1])("b").input_ids == [2]
    unpacked = tokenizer.name_or_path
    assert os.path.isdir(unpacked)
    del tokenizer
    gc.collect()
    assert not os.path.exists(unpacked)


def test_what_transformers_cannot_load_is_explained(folder):
    with pytest.raises(memx.Error, match="is a GGUF model.*load_file"):
        memx.from_pretrained(save_gguf(folder / "model.gguf", ALL))
    with pytest.raises(memx.Error, match="no tokenizer.*whole folder"):
        memx.load_tokenizer(build_capsule(folder / "model.gguf", folder / "bare.memx"))
