"""Answers a loader that opens a safetensors file, with tensors that memx pages."""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from memx._hf import hub
from memx._memory.files import Checkpoint, File
from memx._memory.owners import Entry
from memx._native.library import Error
from memx._torch import tensors

_SIZE_BYTES = 8
_METADATA = "__metadata__"
_PIECE_BYTES = 1 << 20


class Shards:
    """An open checkpoint, as the safetensors files that it is made of."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self._entries = {entry.name: entry for entry in checkpoint.entries}
        self._components = {name.partition("/")[0] for name in self._entries if "/" in name}
        files = [file for file in checkpoint.files if file.has_tensors]
        self._copies = collections.Counter(
            self._full_name(file, name) for file in files for name in self.header(file)[0]
        )

    def header(self, file: File) -> tuple[dict[str, Any], int]:
        """With the offset at which the tensors start."""
        size = int.from_bytes(self.checkpoint.read(file, 0, _SIZE_BYTES), "little")
        text = self.checkpoint.read(file, _SIZE_BYTES, size)
        return json.loads(text.rstrip(b"\0")), _SIZE_BYTES + size

    def entry(self, file: File, name: str) -> tuple[Entry, bool]:
        """With whether it is sure to be this file's, and not another shard's of that name."""
        name = self._full_name(file, name)
        return self._entries[name], self._copies[name] == 1

    def _full_name(self, file: File, name: str) -> str:
        component, slash, _ = file.path.partition("/")
        return f"{component}/{name}" if slash and component in self._components else name


class _Slice:
    def __init__(self, file: _OpenFile, name: str, description: dict[str, Any]) -> None:
        self._file, self._name, self._description = file, name, description

    def get_shape(self) -> list[int]:
        return list(self._description["shape"])

    def get_dtype(self) -> str:
        return str(self._description["dtype"])

    def __getitem__(self, index: Any) -> torch.Tensor:
        whole = self._file.get_tensor(self._name)
        return whole if index is ... else whole[index]


class _OpenFile:
    """What safetensors.safe_open() gives for PyTorch and the CPU."""

    def __init__(self, opener: Opener, shards: Shards, file: File, maps: bool) -> None:
        self._opener, self._shards, self._file = opener, shards, file
        # Unless it `maps`, a tensor that is asked for again shares nothing with the first.
        self._maps = maps
        self._given: set[str] = set()
        self._header, self._start = shards.header(file)
        self._metadata: dict[str, str] | None = self._header.pop(_METADATA, None)

    def __enter__(self) -> _OpenFile:
        return self

    def __exit__(self, *_: object) -> None:
        """The file stays open as long as any of its tensors lives."""

    def metadata(self) -> dict[str, str] | None:
        return None if self._metadata is None else dict(self._metadata)

    def keys(self) -> list[str]:
        return sorted(self._header)

    def offset_keys(self) -> list[str]:
        return sorted(self._header, key=lambda name: self._header[name]["data_offsets"])

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self, name, self._describe(name))

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}

    def get_tensor(self, name: str) -> torch.Tensor:
        description = self._describe(name)
        entry, is_this_files = self._shards.entry(self._file, name)
        if is_this_files and (self._maps or name not in self._given):
            self._given.add(name)
            tensor = tensors.tensor_of(self._shards.checkpoint, entry)
        else:
            tensor = self._copy(name, description)
        return self._opener.present(tensor)

    def _describe(self, name: str) -> dict[str, Any]:
        if name not in self._header:
            raise SafetensorError(f"File does not contain tensor {name}")
        return dict(self._header[name])

    def _copy(self, name: str, description: dict[str, Any]) -> torch.Tensor:
        checkpoint, (begin, end) = self._shards.checkpoint, description["data_offsets"]
        data = bytearray(end - begin)
        for done in range(0, len(data), _PIECE_BYTES):
            size = min(_PIECE_BYTES, len(data) - done)
            data[done : done + size] = checkpoint.read(self._file, self._start + begin + done, size)
        entry = Entry(name, description["dtype"], tuple(description["shape"]), 0, len(data))
        dtype, shape = tensors.layout_of(checkpoint, entry)
        flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
        return flat.view(shape)


def _identity(path: Any) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _index_of(path: Path) -> Path | None:
    return next(
        (each for each in sorted(path.parent.glob("*.index*.json")) if path in hub.shards_of(each)),
        None,
    )


class Opener:
    """`present` may dress each tensor before the loader gets it. For one thread."""

    def __init__(self, writable: bool, present: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._writable, self.present = writable, present
        self._stand_ins: dict[tuple[int, int], tuple[Shards, File]] = {}
        # Shards of one model are read as one, so that reading ahead goes on from each to the next.
        # Each is given out once, since a write must not show in another opening of the file.
        self._latest: Shards | None = None
        self._unopened: dict[tuple[int, int], File] = {}

    def let_stand_in(self, placeholder: Path, shards: Shards, file: File) -> None:
        self._stand_ins[_identity(placeholder)] = shards, file

    def open(self, safe_open: Callable[..., Any], path: Any, maps: bool) -> _OpenFile:
        if os.path.exists(path) and (stand_in := self._stand_ins.get(_identity(path))):
            return _OpenFile(self, *stand_in, maps)
        # What safetensors refuses stays refused, in its words. For NumPy it commits no memory.
        with safe_open(path, "numpy"):
            pass
        return _OpenFile(self, *self._find(Path(path).absolute()), maps)

    def _find(self, path: Path) -> tuple[Shards, File]:
        shards = self._latest
        is_waiting = _identity(path) in self._unopened
        if shards is None or not is_waiting or not shards.checkpoint.is_on_disk_as_opened():
            shards = Shards(self._open_with_other_shards(path))
            files = shards.checkpoint.files
            self._unopened = {_identity(each.location): each for each in files}
        self._latest = shards
        return shards, self._unopened.pop(_identity(path))

    def _open_with_other_shards(self, path: Path) -> Checkpoint:
        if (index := _index_of(path)) is not None:
            try:
                return Checkpoint(index, self._writable)
            except Error:
                # The loader may want this shard alone, or be about to report the same fault.
                pass
        return Checkpoint(path, self._writable)
