"""PyTorch tensors over managed memory. Each has a storage of its own, which keeps its owner."""

import ctypes
from collections.abc import Sequence

import torch

from memx import _loading, _saving, runtime
from memx._memory import Block, Entry, Heap, ModelFile, bytes_at, is_managed
from memx.runtime._calls import PAGE_BYTES

_CODEC_DTYPES = {
    torch.float16: runtime.MEMX_TENSOR_DTYPE_FP16,
    torch.bfloat16: runtime.MEMX_TENSOR_DTYPE_BF16,
    torch.float32: runtime.MEMX_TENSOR_DTYPE_FP32,
    torch.int8: runtime.MEMX_TENSOR_DTYPE_INT8,
    torch.uint8: runtime.MEMX_TENSOR_DTYPE_UINT8,
    torch.int32: runtime.MEMX_TENSOR_DTYPE_INT32,
}
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _padding: 0)


def _storage(owner: object, address: int, size: int) -> torch.UntypedStorage:
    array = bytes_at(owner, address, size, writable=True)
    return torch.frombuffer(array, dtype=torch.uint8).untyped_storage()


def _tensor(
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


def _new_storage(heap: Heap, size: int, dtype: torch.dtype) -> torch.UntypedStorage:
    _saving.protect()
    block = Block(heap, size, _CODEC_DTYPES.get(dtype, runtime.MEMX_TENSOR_DTYPE_UNKNOWN))
    return _storage(block, block.start, size)


def tensor_of(file: ModelFile, entry: Entry) -> torch.Tensor:
    name, shape = _loading.layout_of(file, entry)
    dtype = getattr(torch, name, None)
    if dtype is None:
        raise _loading.unusable(file, entry, "which needs a newer PyTorch")
    if entry.size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return _tensor(_storage(file, entry.address, entry.size), dtype, shape)


def zeros(heap: Heap, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    size = torch.Size(shape).numel() * dtype.itemsize
    return _tensor(_new_storage(heap, max(size, 1), dtype), dtype, shape)


def is_worth_moving(tensor: torch.Tensor) -> bool:
    """Whether it is a plain tensor in ordinary memory that fills a page."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and tensor.untyped_storage().nbytes() >= PAGE_BYTES
        and not is_managed(tensor.untyped_storage().data_ptr())
    )


def move(heap: Heap, sharers: Sequence[torch.Tensor]) -> None:
    """Moves the one storage of these tensors into the heap. They go on sharing it."""
    new = _new_storage(heap, sharers[0].untyped_storage().nbytes(), sharers[0].dtype)
    new.copy_(sharers[0].untyped_storage())
    for tensor in sharers:
        layout = tensor.shape, tensor.stride(), int(tensor.storage_offset())
        tensor.data = _tensor(new, tensor.dtype, *layout, inference=tensor.is_inference())
    # glibc would keep most of what was freed, and the model would be in RAM after all.
    _malloc_trim(0)
