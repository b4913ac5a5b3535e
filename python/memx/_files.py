"""Finds the files of a checkpoint."""

import errno
import json
from pathlib import Path

from memx._library import Error
from memx._memory import StrPath


def names_for(variant: str | None) -> tuple[str, str]:
    """The names that transformers gives a single file and an index of shards."""
    infix = f".{variant}" if variant else ""
    return f"model{infix}.safetensors", f"model.safetensors.index{infix}.json"


def shard_names(index: Path) -> list[str]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if not names or any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
            raise ValueError("its weight_map must name files inside its folder")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Error(errno.EINVAL, f"{index}: is not an index of shards: {error}") from error
    return names


def _or_capsule(path: Path) -> Path:
    # The original wins, because saving replaces it and leaves a capsule beside it out of date.
    capsule = path.with_suffix(".memx")
    return capsule if capsule.exists() and not path.exists() else path


def entry_point(path: Path, variant: str | None = None) -> Path:
    """A folder's single file or index. Any other path stands for itself."""
    if not path.is_dir():
        return path
    single, index = (path / name for name in names_for(variant))
    for candidate in (single, index, _or_capsule(single)):
        if candidate.exists():
            return candidate
    raise Error(
        errno.ENOENT,
        f"{path}: has no {single.name}, {single.stem}.memx or {index.name}. "
        "memx reads safetensors files and capsules; save_pretrained() writes the former",
    )


def weight_files(source: StrPath) -> list[Path]:
    path = entry_point(Path(source))
    if path.suffix == ".json":
        return [_or_capsule(path.parent / name) for name in shard_names(path)]
    return [path]
