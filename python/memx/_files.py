"""A model's files, as the library's reader finds them."""

import ctypes
import dataclasses
import json
import os
import shutil
import tempfile
import weakref
from ctypes import POINTER, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from memx._library import checked, function
from memx._memory import ModelFile, StrPath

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


class Checkpoint(ModelFile):
    """An open model of any kind, with its files. Thread-safe."""

    def __init__(self, path: StrPath, writable: bool) -> None:
        super().__init__(path, writable)
        self.files = [self._file(index) for index in range(_file_count(self._handle))]
        locations = {file.location for file in self.files if file.has_tensors}
        # Only the weights must not be written in place. `path` may be an index, which may be.
        if locations:
            self.identities = [os.stat(location) for location in locations]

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

    def packed_files(self, subfolder: str) -> dict[Path, File]:
        """The carried files by their paths below `subfolder`; none unless a capsule has some."""
        capsules = {file.location for file in self.files if file.has_tensors}
        carried = {
            Path(file.path).relative_to(subfolder): file
            for file in self.files
            if not file.has_tensors and Path(subfolder) in Path(file.path).parents
        }
        return carried if any(file.location in capsules for file in carried.values()) else {}


class Unpacked:
    """A temporary folder with some of a capsule's files. It lasts as long as this object."""

    def __init__(self, checkpoint: Checkpoint, files: dict[Path, File]) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="memx_"))
        weakref.finalize(self, _remove, self.path, os.getpid())
        for path, file in files.items():
            (self.path / path).parent.mkdir(parents=True, exist_ok=True)
            with open(self.path / path, "xb") as output:
                for offset in range(0, file.size, _CHUNK_SIZE):
                    output.write(checkpoint.read(file, offset, _CHUNK_SIZE))


def _remove(folder: Path, owner: int) -> None:
    # A forked child must leave it to its parent.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
