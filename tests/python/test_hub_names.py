"""memx-capsule finds a model by its hub name where huggingface_hub does."""

import json
import os
import subprocess
import sys

import pytest
from checkpoints import assert_loads, save, save_gguf, save_shards, tool, weights
from models import SMOLLM, build_capsule, folder_of

NAME = "some-one/model_1.5"
MAIN, OTHER = "c0ffee".ljust(40, "0"), "decade".ljust(40, "0")
VARIABLES = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"]
ASK_THE_LIBRARY = f"""
import huggingface_hub
print(huggingface_hub.snapshot_download({NAME!r}, local_files_only=True))
"""


def add_repository(cache, name=NAME):
    """Returns the main branch's snapshot, which is empty. Another revision has weights."""
    entry = cache / "--".join(["models", *name.split("/")])
    save(entry / "snapshots" / OTHER / "model.safetensors", weights("other"))
    (entry / "refs").mkdir()
    (entry / "refs/main").write_text(MAIN)
    (entry / "snapshots" / MAIN).mkdir()
    return entry / "snapshots" / MAIN


def report(*arguments):
    result = tool(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments):
    result = tool(*arguments)
    assert result.returncode == 1, result.stdout
    return result.stderr


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_model_that_the_library_downloaded_is_found():
    snapshot = folder_of(SMOLLM)
    found = report("info", SMOLLM)
    assert os.path.samefile(found["model"], snapshot)
    assert len(found["tensors"]) == 272


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "{}/a"}, "a/huggingface/hub"),
        ({"XDG_CACHE_HOME": "{}/a", "HF_HOME": "{}/b c/"}, "b c/hub"),
        ({"HF_HOME": "{}/b", "HUGGINGFACE_HUB_CACHE": "{}/c"}, "c"),
        ({"HUGGINGFACE_HUB_CACHE": "{}/c", "HF_HUB_CACHE": "{}/d"}, "d"),
        ({"HF_HOME": "~/e"}, "e/hub"),
        ({"HF_HUB_CACHE": "$HOME/${PART}s/$NOT_SET/${PART", "PART": "f"}, "fs/$NOT_SET/${PART"),
        ({"HF_HOME": ""}, "work/hub"),
    ],
)
def test_the_cache_is_where_the_library_looks(tmp_path, monkeypatch, variables, place):
    save(add_repository(tmp_path / place) / "model.safetensors", weights("a"))
    (tmp_path / "work").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "work")
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, value in ({"HOME": "{}"} | variables).items():
        monkeypatch.setenv(name, value.replace("{}", str(tmp_path)))
    expected = subprocess.check_output([sys.executable, "-c", ASK_THE_LIBRARY], text=True)
    assert os.path.samefile(report("info", NAME)["model"], expected.strip())


@pytest.mark.parametrize("name", [NAME, "gpt2", "some-one/named.gguf"])
def test_every_command_that_reads_a_model_takes_its_name(cache, tmp_path, name):
    snapshot = add_repository(cache, name)
    for file in (save(tmp_path / "model.safetensors", weights("a")), tmp_path / "config.json"):
        file.touch()
        blob = snapshot.parents[1] / "blobs" / file.stem
        blob.parent.mkdir(exist_ok=True)
        (snapshot / file.name).symlink_to(file.rename(blob))
    assert report("info", name)["model"] == str(snapshot)
    assert report("scan", name)["tensor_count"] == 1
    built = report("build", name, "-o", "m.memx")
    assert (built["file_count"], built["skipped"]) == (2, [])
    assert report("plan", name)["capsule_bytes"] == built["capsule_bytes"]
    assert_loads("m.memx", weights("a"))


def test_a_file_of_a_repository_follows_its_name(cache, tmp_path):
    snapshot = add_repository(cache)
    (snapshot / "small").mkdir()
    build_capsule(save_gguf(snapshot / "small/q4.gguf", weights("a")), snapshot / "q4.memx")
    assert report("info", f"{NAME}/small/q4.gguf")["tensors"][0]["name"] == "a"
    assert report("verify", f"{NAME}/q4.memx")["capsule"] == str(snapshot / "q4.memx")
    report("extract", f"{NAME}/q4.memx", "-o", "out")
    assert_loads(tmp_path / "out/q4.gguf", weights("a"))
    assert f"`hf download {NAME} q8.gguf`" in refusal("info", f"{NAME}/q8.gguf")


def test_a_path_that_exists_wins(cache, tmp_path):
    save(add_repository(cache) / "model.safetensors", weights("cached"))
    (tmp_path / NAME).parent.mkdir()
    assert report("info", NAME)["tensors"][0]["name"] == "cached"
    (tmp_path / NAME).symlink_to("local")
    assert "is a dangling link" in refusal("info", NAME)
    save(tmp_path / "some-one/local/model.safetensors", weights("local"))
    assert report("info", NAME)["tensors"][0]["name"] == "local"


def test_a_missing_file_in_a_local_folder_is_not_taken_for_a_hub_name(cache, tmp_path):
    (tmp_path / "models").mkdir()
    message = refusal("info", "models/model.bin")
    assert "models/model.bin: cannot open" in message and "hf download" not in message


def test_what_the_cache_lacks_comes_with_the_command_that_fetches_it(cache):
    fetch = f"`hf download {NAME}`"
    for command in (["info"], ["plan"], ["scan"], ["build", "-o", "m.memx"]):
        message = refusal(*command, NAME)
        assert fetch in message and str(cache) in message

    snapshot = add_repository(cache)
    (snapshot / "tokenizer.json").write_text("{}")
    message = refusal("info", NAME)
    assert "has no model.safetensors" in message and fetch in message
    save_shards(snapshot, weights("a"), weights("b"))
    assert fetch not in refusal("build", NAME, "-o", "absent/m.memx")
    next(snapshot.glob("*.safetensors")).unlink()
    message = refusal("scan", NAME)
    assert "shard is missing" in message and fetch in message

    # Like the library, it never takes another revision for the main branch.
    (snapshot.parents[1] / "refs/main").unlink()
    message = refusal("info", NAME)
    assert fetch in message and f"by its folder in {snapshot.parent}" in message


@pytest.mark.parametrize(
    "path", ["absent.gguf", "a/absent.memx", "./a", "/absent", "a b", "a--b", "a/b/../c", "é"]
)
def test_a_mistyped_path_is_not_taken_for_a_name(cache, path):
    save(add_repository(cache, "a/b") / "model.safetensors", weights("a"))
    message = refusal("info", path)
    assert f"{path}: cannot open" in message and "hf download" not in message
