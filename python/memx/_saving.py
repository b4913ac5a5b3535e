"""Makes the usual ways to save a model work on managed tensors.

Two things would go wrong otherwise. torch.save and safetensors give a tensor's address to write(),
which fails with EFAULT for a page that is not resident, unless the process is privileged. And a
writer that truncates an open model's file destroys the weights that it is about to save. Neither
library has a hook for this, so their functions are wrapped.
"""

import contextlib
import errno
import functools
import io
import json
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

from memx import _memory, _signals
from memx._library import Error
from memx._patching import wrap

_CHUNK_SIZE = 1 << 20


def _is_open_model(path: Any) -> bool:
    if not (files := _memory.open_files()):
        return False
    try:
        target = os.stat(path)
    except (OSError, ValueError):
        return False
    return any(os.path.samestat(target, known) for file in files for known in file.identities)


@contextlib.contextmanager
def _replacing(path: _memory.StrPath) -> Iterator[str]:
    """Yields a new name that then replaces `path`. Open models go on reading the old file."""
    temporary = os.path.join(os.path.dirname(path), f".memx-{secrets.token_hex(8)}.partial")
    try:
        yield temporary
        # Or a crash could leave neither the old model nor the new one.
        with open(temporary, "rb") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


class _CopyingFile:
    """Goes through a copy, so that pages are touched by this process and not by the kernel."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def fileno(self) -> int:
        raise io.UnsupportedOperation("memx copies what is read and written")

    def readinto(self, data: Any) -> int:
        view, done = memoryview(data).cast("B"), 0
        while chunk := self._file.read(min(_CHUNK_SIZE, len(view) - done)):
            view[done : done + len(chunk)] = chunk
            done += len(chunk)
        return done

    def write(self, data: Any) -> int:
        view = memoryview(data)
        for start in range(0, len(view), _CHUNK_SIZE):
            self._file.write(bytes(view[start : start + _CHUNK_SIZE]))
        return len(view)


def _wrap_zip_writer(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @contextlib.contextmanager
    def open_copying(target: Any) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            if isinstance(target, str | os.PathLike):
                if _is_open_model(target):
                    target = stack.enter_context(_replacing(target))
                target = stack.enter_context(open(target, "wb"))
            yield stack.enter_context(original(_CopyingFile(target)))

    return open_copying


def _wrap_legacy_save(original: Callable[..., None]) -> Callable[..., None]:
    return lambda value, file, *rest: original(value, _CopyingFile(file), *rest)


def _wrap_zip_reader(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda source: original(_CopyingFile(source) if hasattr(source, "read") else source)


def _write_safetensors(specs: Mapping[str, Any], path: str, metadata: Any) -> None:
    def alignment(size: int) -> int:
        return min(size & -size, 8) or 8

    # In this order every tensor starts at a multiple of its element's size.
    names = sorted(specs, key=lambda name: (-alignment(specs[name].data_len), name))
    header: dict[str, Any] = {} if metadata is None else {"__metadata__": metadata}
    end = 0
    for name in names:
        spec = specs[name]
        start, end = end, end + spec.data_len
        header[name] = {"dtype": spec.dtype, "shape": spec.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for spec in (specs[name] for name in names if specs[name].data_len):
            _CopyingFile(file).write(_memory.bytes_at(None, spec.data_ptr, spec.data_len, False))


def _wrap_serialize_file(original: Callable[..., None]) -> Callable[..., None]:
    def serialize_file(specs: Mapping[str, Any], filename: Any, metadata: Any = None) -> None:
        # Before 0.8, safetensors passes copies instead of addresses, and writes in place.
        managed = any(_memory.is_managed(getattr(spec, "data_ptr", 0)) for spec in specs.values())
        if not managed and not _is_open_model(filename):
            return original(specs, filename, metadata)
        with _replacing(filename) as temporary:
            if managed:
                # With no tensors, the library only checks the metadata.
                original({}, temporary, metadata)
            (_write_safetensors if managed else original)(specs, temporary, metadata)

    return serialize_file


def _refuse_writing_to_models(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        writes = arguments[2] & (os.O_WRONLY | os.O_RDWR) and not arguments[2] & os.O_EXCL
    else:
        writes = event == "os.truncate"
    if writes and _is_open_model(arguments[0]):
        raise Error(
            errno.ETXTBSY,
            f"{arguments[0]}: memx is reading a model from this file, so it cannot be written in "
            "place. Write another file and os.replace() this one",
        )


@functools.cache
def _guard_open() -> None:
    sys.addaudithook(_refuse_writing_to_models)


def protect() -> None:
    """Call each time before handing out managed tensors: PyTorch may have been imported since."""
    _guard_open()
    wrap("safetensors.numpy", "serialize_file", _wrap_serialize_file)
    if sys.modules.get("torch"):
        from memx import _device_copies

        wrap("safetensors.torch", "serialize_file", _wrap_serialize_file)
        wrap("torch.serialization", "_open_zipfile_writer", _wrap_zip_writer)
        wrap("torch.serialization", "_legacy_save", _wrap_legacy_save)
        _device_copies.guard()
        _signals.guard_workers()


def protect_loading() -> None:
    """Call when PyTorch's new tensors become managed: torch.load reads straight into them."""
    wrap("torch.serialization", "_open_zipfile_reader", _wrap_zip_reader)
