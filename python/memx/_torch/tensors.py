"""PyTorch tensors over managed memory. Each has a storage of its own, which keeps its owner."""

from collections.abc import Sequence
from typing import Any

import torch

from memx._memory import dtypes, owners
from memx._memory.owners import Block, Entry, Heap, ModelFile
from memx._native import constants
from memx._torch import device_copies

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_CODEC_DTYPES = {
    torch.float16: constants.MEMX_TENSOR_DTYPE_FP16,
    torch.bfloat16: constants.MEMX_TENSOR_DTYPE_BF16,
    torch.float32: constants.MEMX_TENSOR_DTYPE_FP32,
    torch.int8: constants.MEMX_TENSOR_DTYPE_INT8,
    torch.uint8: constants.MEMX_TENSOR_DTYPE_UINT8,
    torch.int32: constants.MEMX_TENSOR_DTYPE_INT32,
}
_STORED_DTYPES = {f"torch.{name}": stored for stored, name in dtypes.DTYPES.items()}


def stored_name_of(dtype: torch.dtype) -> str:
    """As safetensors spells it; empty if that has no such dtype."""
    return _STORED_DTYPES.get(str(dtype), "")


def is_in_memory(tensor: torch.Tensor) -> bool:
    """Whether its values are simply the bytes at its address."""
    return (
        tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and torch._C._has_storage(tensor)
    )


def is_plain(tensor: Any) -> bool:
    return type(tensor) in PLAIN_TYPES and is_in_memory(tensor)


def is_managed(tensor: Any) -> bool:
    return is_plain(tensor) and owners.is_managed(tensor.data_ptr())


def file_of(tensor: Any) -> ModelFile | None:
    return owners.file_at(tensor.data_ptr()) if is_plain(tensor) else None


def _storage(owner: object, address: int, size: int) -> torch.UntypedStorage:
    array = owners.bytes_at(owner, address, size, writable=True)
    return torch.frombuffer(array, dtype=torch.uint8).untyped_storage()


def storage_in(file: ModelFile, address: int, size: int) -> torch.UntypedStorage:
    device_copies.guard_for(file)
    return _storage(file, address, size)


def new_storage(heap: Heap, size: int, dtype: torch.dtype) -> torch.UntypedStorage:
    """Zeroed. `dtype` chooses the codec."""
    device_copies.guard_for(heap)
    codec = _CODEC_DTYPES.get(dtype, constants.MEMX_TENSOR_DTYPE_UNKNOWN)
    block = Block(heap, max(size, 1), codec)
    return _storage(block, block.start, max(size, 1))


def over(
    storage: torch.UntypedStorage,
    dtype: torch.dtype,
    shape: Sequence[int],
    strides: Sequence[int] = (),
    offset: int = 0,
    inference: bool = False,
) -> torch.Tensor:
    # Not the caller's mode: a tensor made in inference mode could not be written outside it.
    with torch.inference_mode(inference):
        return torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)


def layout_of(file: ModelFile, entry: Entry) -> tuple[torch.dtype, tuple[int, ...]]:
    name, shape = dtypes.layout_of(file, entry)
    dtype = getattr(torch, name, None)
    if dtype is None:
        raise dtypes.unusable(file, entry, "which needs a newer PyTorch")
    return dtype, shape


def tensor_of(file: ModelFile, entry: Entry) -> torch.Tensor:
    dtype, shape = layout_of(file, entry)
    if entry.size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return over(storage_in(file, entry.address, entry.size), dtype, shape)


def zeros(heap: Heap, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    size = torch.Size(shape).numel() * dtype.itemsize
    return over(new_storage(heap, size, dtype), dtype, shape)
