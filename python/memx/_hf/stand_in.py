"""A temporary folder that transformers can load, for a model that is not such a folder."""

from __future__ import annotations

import errno
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from memx._memory.files import Checkpoint, File
from memx._native.library import Error, StrPath

CONFIG = "config.json"
# What a model needs besides its weights.
SETTINGS = [CONFIG, "generation_config.json", "*.py"]
# With one of these, a capsule was built from a folder that loads as it is.
_DESCRIPTIONS = (CONFIG, "adapter_config.json", "model_index.json")
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_LARGEST_OTHER_FILE = 256 << 20
# Not a safetensors file, so that a reader that memx does not answer fails, and gets no zeros.
_PLACEHOLDER = "memx answers for this file while it loads a model.\n"


def _remove(folder: str, owner: int) -> None:
    # A forked child must leave it to its parent.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class StandIn:
    """The folder lasts as long as this object."""

    def __init__(self, model: StrPath) -> None:
        parent = tempfile.mkdtemp(prefix="memx_")
        weakref.finalize(self, _remove, parent, os.getpid())
        # transformers names a model's own code after its folder.
        self.path = Path(parent, Path(model).absolute().stem or "model")
        self.path.mkdir()

    def folder(self, subfolder: str) -> Path:
        """Makes it. Files are replaced there, so it must never be one of the user's."""
        folder = self.path / subfolder
        if not folder.resolve().is_relative_to(self.path.resolve()):
            raise Error(
                errno.EINVAL,
                f"subfolder={os.fspath(subfolder)!r} leads out of the model's folder; "
                "give that folder as the model instead",
            )
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def link(self, files: Iterable[Path], subfolder: str) -> None:
        """In place of any that have these names."""
        folder = self.folder(subfolder)
        for file in files:
            path = folder / file.name
            path.unlink(missing_ok=True)
            path.symlink_to(file.absolute())


class Unpacked(StandIn):
    """Has a checkpoint's files in `subfolder`, but for its weights."""

    def __init__(self, checkpoint: Checkpoint, subfolder: str = "") -> None:
        super().__init__(checkpoint.path)
        self._inside = self.folder(subfolder)
        self.checkpoint = checkpoint
        self.placeholders: dict[Path, File] = {}
        for file in checkpoint.files:
            if not file.has_tensors:
                self._add(file, self._inside / file.path)

    def _add(self, file: File, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_variant_index = path.match("*.safetensors.index.*.json")
        if file.has_tensors:
            path.write_text(_PLACEHOLDER)
            self.placeholders[path] = file
        elif (self._is_index(file) or is_variant_index) and file.size <= _LARGEST_OTHER_FILE:
            # transformers takes only UTF-8 with no byte order mark, and nobody can edit a capsule.
            text = self.checkpoint.read(file, 0, file.size)
            path.write_text(text.decode(json.detect_encoding(text), "replace"), "utf-8")
        elif not self.checkpoint.is_packed(file):
            path.symlink_to(os.path.abspath(file.location))
        elif file.size <= _LARGEST_OTHER_FILE or path.suffix == ".safetensors":
            self.checkpoint.unpack(file, path)

    def add_weights(self) -> None:
        """Adds placeholders. Weights that came without their folder get the usual name too."""
        checkpoint = self.checkpoint
        weights = [file for file in checkpoint.files if file.has_tensors]
        names = {file.path: file for file in weights}
        if not any(
            file.path in _DESCRIPTIONS and checkpoint.is_packed(file) for file in checkpoint.files
        ):
            for file in weights:
                # NAME.memx stands for the shard NAME.safetensors.
                name = Path(file.location).with_suffix(".safetensors").name
                names.setdefault(str(Path(file.path).with_name(name)), file)
            index = next(filter(self._is_index, checkpoint.files), None)
            if index is not None:
                names.setdefault(_INDEX, index)
            elif len(weights) == 1:
                names.setdefault(_WEIGHTS, weights[0])
        for name, file in names.items():
            if not os.path.lexists(self._inside / name):
                self._add(file, self._inside / name)

    def _is_index(self, file: File) -> bool:
        is_given = file.location == self.checkpoint.path and not self.checkpoint.is_packed(file)
        return not file.has_tensors and (is_given or file.path.endswith(".safetensors.index.json"))


def settings_in(folder: Path) -> list[Path]:
    return [file for pattern in SETTINGS for file in folder.glob(pattern)]


def is_described(folder: Path) -> bool:
    return any((folder / name).exists() for name in _DESCRIPTIONS)


def open_unless_plain(
    source: Path, subfolder: str, variant: str | None, writable: bool
) -> tuple[Checkpoint, str] | None:
    """With the subfolder that it belongs in. None for a folder that transformers can read."""
    if not source.is_dir():
        return Checkpoint(source, writable), ""
    if source.absolute().name.startswith("models--") and (source / "snapshots").is_dir():
        return Checkpoint(source, writable), ""
    folder = source / subfolder
    names = f"model.{variant}.safetensors", f"model.safetensors.index.{variant}.json"
    if variant and not any((folder / name).exists() for name in names):
        capsule = folder / f"model.{variant}.memx"
        if capsule.exists():
            return Checkpoint(capsule, writable), subfolder
    elif variant:
        return None
    if not any(folder.glob("*.memx")) or any(folder.glob("pytorch_model*")):
        return None
    checkpoint = Checkpoint(folder, writable)
    is_capsule = any(file.location.endswith(".memx") for file in checkpoint.files)
    return (checkpoint, subfolder) if is_capsule else None


def check_options(checkpoint: Checkpoint, options: dict[str, Any]) -> None:
    """Refuses what would have transformers read the weights' files by itself."""
    if checkpoint.is_gguf():
        raise Error(
            errno.EINVAL,
            f"{checkpoint.path}: is a GGUF model, which transformers reads only from a folder, "
            "with gguf_file=; `memx-capsule extract` gives a capsule's files back, and "
            "memx.load_file() takes the tensors as they are",
        )
    refused = {
        "gguf_file": options.get("gguf_file"),
        "disable_mmap": options.get("disable_mmap"),
        "use_safetensors": options.get("use_safetensors") is False,
        "offload_folder": options.get("offload_folder"),
        "device_map": _may_offload(options.get("device_map")),
    }
    for name in filter(refused.get, refused):
        raise Error(
            errno.EINVAL,
            f"{checkpoint.path}: {name}={options[name]!r} needs the model's own folder; leave it "
            "out, or load the folder, which `memx-capsule extract` gives back from a capsule",
        )


def _may_offload(places: Any) -> bool:
    """Whether a device_map may leave weights in their files, for accelerate to read later."""
    chosen = set(map(str, places.values())) if isinstance(places, dict) else {str(places)}
    return bool(chosen & {"disk", "auto", "balanced", "balanced_low_0", "sequential"})
