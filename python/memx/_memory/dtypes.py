"""A file's dtypes as NumPy and PyTorch name them, and its tensors as NumPy arrays."""

import errno
import math
import re
from typing import Any

import numpy as np
import numpy.typing as npt

from memx._memory.owners import Entry, ModelFile, bytes_at
from memx._native.library import Error

# safetensors' names, and those that PyTorch, NumPy and ml_dtypes share.
DTYPES = {
    "BOOL": "bool",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
}
_QUANTIZED = re.compile(r"[IT]?Q\d\w*|(MX|NV)FP4")


def layout_of(file: ModelFile, entry: Entry) -> tuple[str, tuple[int, ...]]:
    """The name of the tensor's dtype, and its shape in elements of that."""
    if entry.dtype not in DTYPES:
        rows = math.prod(entry.shape[:-1])
        if _QUANTIZED.fullmatch(entry.dtype) and rows and entry.size % rows == 0:
            return "uint8", (*entry.shape[:-1], entry.size // rows)
        return "uint8", (entry.size,)
    if entry.dtype != "F4":
        return DTYPES[entry.dtype], entry.shape
    if entry.shape[-1] % 2:
        raise unusable(file, entry, "and rows that end inside a byte")
    return DTYPES["F4"], (*entry.shape[:-1], entry.shape[-1] // 2)


def unusable(file: ModelFile, entry: Entry, reason: str) -> Error:
    message = f"{file.path}: tensor {entry.name!r} has the dtype {entry.dtype!r}, {reason}"
    return Error(errno.EINVAL, message)


def array_of(file: ModelFile, entry: Entry) -> npt.NDArray[Any]:
    name, shape = layout_of(file, entry)
    # NumPy lacks these. As a record the bits are at hand, but cannot be mistaken for integers.
    if name.startswith(("bfloat16", "float8", "float4")):
        dtype: np.dtype[Any] = np.dtype([(name, "u2" if name == "bfloat16" else "u1")])
    else:
        dtype = np.dtype(name)
    return bytes_at(file, entry.address, entry.size, file.writable).view(dtype).reshape(shape)
