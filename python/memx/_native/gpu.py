"""What memx.cuda and memx.vbar share: errors, argument checks and ownership."""

import ctypes
import errno
import operator
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from memx._native import library


class CudaError(library.Error, RuntimeError):
    """A GPU call has failed. `errno` is ENODEV if there is no driver or no such device."""

    __module__ = "memx.cuda"


class OutOfMemoryError(CudaError, MemoryError):
    """There is no room on the card, in a budget or in a VBAR."""

    __module__ = "memx.cuda"


def raise_error(code: int) -> NoReturn:
    raise (OutOfMemoryError if code == errno.ENOMEM else CudaError)(code, library.last_error())


def unsigned(value: int) -> int:
    """The value, if it fits 64 bits. ctypes would wrap it silently."""
    number = operator.index(value)
    if not 0 <= number < 1 << 64:
        raise ValueError(f"a size, offset or address must be from 0 to 2**64 - 1, not {number}")
    return number


def ordinal(device: int) -> int:
    number = operator.index(device)
    if not 0 <= number < 1 << 31:
        raise ValueError(f"a device must be a GPU's number, from 0, not {number}")
    return number


def checked(name: str, *arguments: Any) -> Callable[..., None]:
    """A C function that returns 0 or an errno, as one that checks its sizes and raises."""
    call = library.function(name, ctypes.c_int, *arguments)
    sizes = [index for index, kind in enumerate(arguments) if kind is ctypes.c_uint64]

    def checked_call(*values: Any) -> None:
        for index in sizes:
            unsigned(values[index])
        if code := call(*values):
            raise_error(code)

    return checked_call


def producing(name: str, *arguments: Any) -> Callable[..., int]:
    """The same for one whose last argument receives a size or an address, which is returned."""
    call = checked(name, *arguments, ctypes.POINTER(ctypes.c_uint64))

    def producing_call(*values: Any) -> int:
        result = ctypes.c_uint64()
        call(*values, result)
        return result.value

    return producing_call


def stream_handle(stream: Any) -> int:
    """From a memx, PyTorch or CuPy stream, or a raw handle."""
    # Buffers have a `ptr` too.
    for name in ("cuda_stream", "ptr") if hasattr(stream, "synchronize") else ():
        if hasattr(stream, name):
            return unsigned(getattr(stream, name))
    return unsigned(stream)


class Owner:
    """Holds something of the library's until the last reference goes."""

    def _free_with(self, free: Callable[..., Any], *arguments: int) -> None:
        # At exit the driver may have gone first, and takes everything with it.
        weakref.finalize(self, free, *arguments).atexit = False

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")
