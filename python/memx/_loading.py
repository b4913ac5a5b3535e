"""Checkpoints as dictionaries of arrays or tensors."""

from __future__ import annotations

import errno
import math
import re
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import numpy.typing as npt

from memx import _saving
from memx._files import Checkpoint
from memx._library import Error, require
from memx._memory import Entry, ModelFile, StrPath, bytes_at
from memx._process import apply_budget

if TYPE_CHECKING:
    import torch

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


def _array(file: ModelFile, entry: Entry) -> npt.NDArray[Any]:
    name, shape = layout_of(file, entry)
    # NumPy lacks these. As a record the bits are at hand, but cannot be mistaken for integers.
    if name.startswith(("bfloat16", "float8", "float4")):
        dtype: np.dtype[Any] = np.dtype([(name, "u2" if name == "bfloat16" else "u1")])
    else:
        dtype = np.dtype(name)
    return bytes_at(file, entry.address, entry.size, file.writable).view(dtype).reshape(shape)


@overload
def load_file(
    path: StrPath,
    *,
    framework: Literal["torch"] = ...,
    budget: int | str | None = ...,
    writable: bool = ...,
) -> dict[str, torch.Tensor]: ...
@overload
def load_file(
    path: StrPath,
    *,
    framework: Literal["numpy"],
    budget: int | str | None = ...,
    writable: bool = ...,
) -> dict[str, npt.NDArray[Any]]: ...
def load_file(
    path: StrPath,
    *,
    framework: str = "torch",
    budget: int | str | None = None,
    writable: bool = True,
) -> dict[str, Any]:
    """Opens a safetensors or GGUF file, a capsule, an index of shards or a model's folder.

    Nothing is read until it is touched, and a file stays open as long as any of its tensors
    lives. Writes are kept in memx and never reach the file. `writable=False` is faster, but
    PyTorch has no read-only tensors, and a write to one then ends the process.

    A dtype that neither framework has comes as uint8: a row of bytes for each row of a quantized
    GGUF tensor, and one flat run of bytes for any other.

    `budget` is given to set_budget(); None leaves the budget as it is.
    """
    if framework == "torch":
        require("torch", 'memx.load_file() without framework="numpy"')
        from memx._tensors import tensor_of

        convert: Any = tensor_of
    elif framework == "numpy":
        convert = _array
    else:
        raise ValueError(f'framework must be "torch" or "numpy", not {framework!r}')

    checkpoint = open_checkpoint(path, budget, writable)
    return {entry.name: convert(checkpoint, entry) for entry in checkpoint.entries}


def open_checkpoint(path: StrPath, budget: int | str | None, writable: bool) -> Checkpoint:
    apply_budget(budget)
    _saving.protect()
    return Checkpoint(path, writable)


def load_metadata(path: StrPath) -> dict[str, Any]:
    """safetensors' `__metadata__`, or GGUF's keys and values, of what load_file() takes."""
    return Checkpoint(path, writable=False).metadata()
