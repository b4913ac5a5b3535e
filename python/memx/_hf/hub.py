"""Models by their names on the Hugging Face hub."""

import errno
import json
import os
import re
from pathlib import Path
from typing import Any

from memx._native.library import Error, StrPath, require

# Those of transformers' options that say where files come from.
OPTIONS = ("revision", "token", "cache_dir", "force_download", "local_files_only")
_REPOSITORY = r"\w[\w.-]*(/\w[\w.-]*)?"
_FILE_SUFFIXES = (".safetensors", ".memx", ".json", ".gguf")
_INDEX = ".safetensors.index.json"
_USUAL_WEIGHTS = [
    f"{stem}{suffix}"
    for stem in ("model", "diffusion_pytorch_model")
    for suffix in (".safetensors", _INDEX)
]


def is_name(source: StrPath) -> bool:
    """Whether it can only mean a repository."""
    return (
        not os.path.lexists(source)
        and re.fullmatch(_REPOSITORY, os.fspath(source)) is not None
        and Path(source).suffix not in _FILE_SUFFIXES
    )


def fetch(name: StrPath, patterns: list[str], **options: Any) -> Path:
    """A repository's folder, with at least the files that match."""
    require("huggingface_hub", f"{name} is no file or folder. As a hub name it")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(os.fspath(name), allow_patterns=patterns, **options))
    except (OSError, ValueError) as error:
        message = f"{name}: is no file or folder, and cannot be fetched from the hub: {error}"
        raise Error(errno.ENOENT, message) from error


def shards_of(index: Path) -> set[Path]:
    try:
        return {
            index.parent / name for name in json.loads(index.read_bytes())["weight_map"].values()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        # Whoever opens the model says what is wrong with it.
        return set()


def path_of(source: StrPath) -> StrPath:
    """A local path as it is. "org/name" and "org/name/file.gguf" are downloaded."""
    parts = os.fspath(source).split("/", 2)
    repository = "/".join(parts[:2])
    if len(parts) == 3 and is_name(repository) and not os.path.lexists(parts[0]):
        # With the other parts of a split GGUF model.
        pattern = re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-*\1", parts[2])
        folder = fetch(repository, [pattern])
        return _with_shards(repository, folder, [folder / parts[2]]) / parts[2]
    if not is_name(source):
        return source
    folder = fetch(source, ["config.json", "model_index.json", "model.memx", *_USUAL_WEIGHTS])
    if (folder / "model_index.json").exists():
        folder = fetch(source, ["model_index.json", *(f"*/{name}" for name in _USUAL_WEIGHTS)])
    indexes = [folder / name for name in _USUAL_WEIGHTS] + list(folder.glob(f"*/*{_INDEX}"))
    return _with_shards(source, folder, indexes)


def _with_shards(name: StrPath, folder: Path, files: list[Path]) -> Path:
    shards = {shard for file in files if file.suffix == ".json" for shard in shards_of(file)}
    missing = [each for each in shards if each.is_relative_to(folder) and not each.exists()]
    if missing:
        # The folder is named after its commit, which the shards must be from too.
        fetch(name, [str(each.relative_to(folder)) for each in missing], revision=folder.name)
    return folder
