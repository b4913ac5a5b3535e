"""A model's files, as the library's reader finds them."""

from __future__ import annotations

import ctypes
import dataclasses
import json
import os
from ctypes import POINTER, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from memx._memory import saving
from memx._memory.owners import ModelFile
from memx._native.library import StrPath, checked, function

_CHUNK_SIZE = 1 << 20


class _FileInfo(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("path", c_char_p),
        ("location", c_char_p),
        ("size", c_uint64),
        ("has_tensors", c_uint64),
    ]


_file_count = function("memx_model_file_count", c_size_t, c_void_p)
_file_at = checked("memx_model_file_at", c_void_p, c_size_t, POINTER(_FileInfo))
_read_file = checked("memx_model_read_file", c_void_p, c_char_p, c_uint64, c_size_t, c_void_p)
_metadata = checked("memx_model_metadata", c_void_p, POINTER(c_char_p))


@dataclasses.dataclass(frozen=True)
class File:
    """As memx_file_info_t."""

    path: str
    location: str
    size: int
    has_tensors: bool


def _version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


class Checkpoint(ModelFile):
    """An open model of any kind, with its files. Thread-safe."""

    def __init__(self, path: StrPath, writable: bool) -> None:
        super().__init__(path, writable)
        self.files = [self._file(index) for index in range(_file_count(self._handle))]
        locations = {file.location for file in self.files if file.has_tensors}
        # Only the weights must not be written in place. `path` may be an index, which may be.
        if locations:
            self.identities = [os.stat(location) for location in sorted(locations)]
        self._absolute_path = os.path.abspath(path)
        saving.protect(self)

    def is_on_disk_as_opened(self) -> bool:
        """Whether opening its path again would find the same weights."""
        locations = sorted({file.location for file in self.files if file.has_tensors})
        try:
            found = list(map(os.stat, locations))
        except OSError:
            return False
        return list(map(_version_of, found)) == list(map(_version_of, self.identities))

    def open_again(self) -> Checkpoint | None:
        """With memory of its own, which has none of this one's changes. None if the files have."""
        if not self.is_on_disk_as_opened():
            return None
        twin = Checkpoint(self._absolute_path, self.writable)
        is_same = list(map(_version_of, twin.identities)) == list(map(_version_of, self.identities))
        return twin if is_same else None

    def _file(self, index: int) -> File:
        info = _FileInfo(struct_size=ctypes.sizeof(_FileInfo))
        _file_at(self._handle, index, info)
        path, location = os.fsdecode(info.path), os.fsdecode(info.location)
        return File(path, location, info.size, bool(info.has_tensors))

    def read(self, file: File, offset: int, size: int) -> bytes:
        """Less than `size` at the end of the file."""
        buffer = ctypes.create_string_buffer(min(size, file.size - offset))
        _read_file(self._handle, os.fsencode(file.path), offset, len(buffer), buffer)
        return buffer.raw

    def metadata(self) -> dict[str, Any]:
        text = c_char_p()
        _metadata(self._handle, text)
        return dict(json.loads(text.value or b""))

    def is_gguf(self) -> bool:
        first = next((file for file in self.files if file.has_tensors), None)
        return first is not None and self.read(first, 0, 4) == b"GGUF"

    def is_packed(self, file: File) -> bool:
        """Whether a file without tensors lies in a capsule."""
        return any(other.has_tensors and other.location == file.location for other in self.files)

    def unpack(self, file: File, path: Path) -> None:
        with open(path, "xb") as output:
            for offset in range(0, file.size, _CHUNK_SIZE):
                output.write(self.read(file, offset, _CHUNK_SIZE))
