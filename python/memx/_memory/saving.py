"""Keeps the usual ways to save a model from destroying one that is open.

A writer that truncates an open model's file destroys the weights that it is about to save. Python's
own open() is refused by an audit hook. torch.save and safetensors open files in native code and
have no hook for it, so their functions are wrapped.
"""

import contextlib
import errno
import functools
import importlib.util
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

from memx import _patches
from memx._memory import owners
from memx._native.library import Error, StrPath
from memx._patches import Patch


def _is_open_model(path: Any) -> bool:
    if not (files := owners.open_files()):
        return False
    try:
        target = os.stat(path)
    except (OSError, ValueError):
        return False
    return any(os.path.samestat(target, known) for file in files for known in file.identities)


@contextlib.contextmanager
def _replacing(path: StrPath) -> Iterator[str]:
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


def _wrap_zip_writer(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @contextlib.contextmanager
    def open_replacing(path: StrPath) -> Iterator[Any]:
        with _replacing(path) as temporary, open(temporary, "wb") as file, original(file) as writer:
            yield writer

    def open_writer(target: Any) -> Any:
        is_open = isinstance(target, str | os.PathLike) and _is_open_model(target)
        return (open_replacing if is_open else original)(target)

    return open_writer


def _wrap_serialize_file(original: Callable[..., None]) -> Callable[..., None]:
    def serialize_file(tensors: Any, filename: Any, metadata: Any = None) -> None:
        if not _is_open_model(filename):
            return original(tensors, filename, metadata)
        with _replacing(filename) as temporary:
            original(tensors, temporary, metadata)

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
    # Python cannot remove such a hook. It does nothing while no model is open.
    sys.addaudithook(_refuse_writing_to_models)


_NUMPY_WRITER = Patch(_patches.SAFETENSORS_NUMPY_WRITER, _wrap_serialize_file)
_TORCH_WRITER = Patch(_patches.SAFETENSORS_TORCH_WRITER, _wrap_serialize_file)
_PICKLE_WRITER = Patch(_patches.TORCH_ZIP_WRITER, _wrap_zip_writer)


def protect(file: owners.ModelFile) -> None:
    """For as long as the file is open."""
    _guard_open()
    has_safetensors = importlib.util.find_spec("safetensors") is not None
    if has_safetensors:
        _NUMPY_WRITER.keep_for(file)
    if sys.modules.get("torch"):
        _PICKLE_WRITER.keep_for(file)
        if has_safetensors:
            _TORCH_WRITER.keep_for(file)
