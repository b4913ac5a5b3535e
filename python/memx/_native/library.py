"""Loads libmemx_runtime and declares its functions. ctypes releases the GIL during each call."""

import ctypes
import dataclasses
import functools
import importlib.util
import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

Report = TypeVar("Report")
StrPath = str | os.PathLike[str]
AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

PATH = Path(os.environ.get("MEMX_LIBRARY") or Path(__file__).parents[1] / "libmemx_runtime.so.0")


class Error(OSError):
    """A failure in memx. `errno` gives its kind, and the text says what, where and what to do."""

    __module__ = "memx"

    def __str__(self) -> str:
        return self.strerror or super().__str__()


class Library:
    """One library file. Thread-safe."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cdll = ctypes.CDLL(str(path))
        self._last_error = self.function("memx_last_error", ctypes.c_char_p)

    def function(self, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
        """A C function with the given ctypes signature. Its result is not checked."""
        return ctypes.CFUNCTYPE(result, *arguments, use_errno=True)((name, self.cdll))

    def checked(self, name: str, *arguments: Any) -> Callable[..., None]:
        """A C function that returns 0 or an errno, as a function that raises Error."""
        call = self.function(name, ctypes.c_int, *arguments)

        def checked_call(*values: Any) -> None:
            if code := call(*values):
                raise Error(code, self.last_error())

        return checked_call

    def last_error(self) -> str:
        """This thread's last failure in the library."""
        message: bytes = self._last_error()
        return message.decode(errors="replace")


try:
    LIBRARY = Library(PATH)
except OSError as error:
    raise ImportError(
        f"memx cannot load its library: {error}. Install the package with pip, "
        "or set MEMX_LIBRARY to the path of a libmemx_runtime.so"
    ) from error

function, checked, last_error = LIBRARY.function, LIBRARY.checked, LIBRARY.last_error
_version = function("memx_version", ctypes.c_char_p)


@functools.cache
def _struct_of(kind: Any) -> type[ctypes.Structure]:
    fields: list[tuple[str, Any]] = [("struct_size", ctypes.c_size_t)]
    for field in dataclasses.fields(kind):
        is_text = field.type in (str, "str")
        fields.append((field.name, ctypes.c_char_p if is_text else ctypes.c_uint64))
    return type(kind.__name__, (ctypes.Structure,), {"_fields_": fields})


def read(kind: type[Report], call: Callable[..., None], *arguments: Any) -> Report:
    """Calls a function whose last argument receives a struct, and returns that as a dataclass.

    The struct has its size, and then a string or a uint64_t for each field of `kind`.
    """
    struct = _struct_of(cast(type, kind))
    raw = struct(ctypes.sizeof(struct))
    call(*arguments, ctypes.byref(raw))
    values = (getattr(raw, field[0]) for field in struct._fields_[1:])
    return kind(*(value.decode() if isinstance(value, bytes) else value for value in values))


def c_string(text: AnyPath) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} contains a null byte")
    return encoded


def size_text(size: int | str) -> bytes:
    """As text, so that the library judges a negative or huge number before it can wrap."""
    return c_string(size if isinstance(size, str) else str(operator.index(size)))


def require(package: str, purpose: str) -> None:
    """Raises ImportError, with the cure, unless an optional package is installed."""
    if importlib.util.find_spec(package) is None:
        raise ImportError(f"{purpose} needs {package}: pip install {package}", name=package)


def version() -> str:
    text: bytes = _version()
    return text.decode()
