"""The few steps of paging a model that need PyTorch to have a GPU. The rest runs anywhere."""

import errno
from typing import Any

import torch

from memx._native.library import Error


def open_device(wanted: torch.device) -> tuple[int, torch.device]:
    """The GPU's number, and the device as its tensors report it."""
    if not torch.cuda.is_available():
        raise Error(
            errno.ENODEV,
            f"PyTorch {torch.__version__} finds no GPU; leave out device= to run on the CPU",
        )
    torch.cuda.init()  # type: ignore[no-untyped-call]
    index = torch.cuda.current_device() if wanted.index is None else wanted.index
    return index, torch.device("cuda", index)


def current_stream(index: int) -> int:
    # As compiled kernels get it. torch.cuda.current_stream() builds an object for every call.
    return torch._C._cuda_getCurrentRawStream(index)


def storage_at(address: int, size: int, device: torch.device) -> torch.UntypedStorage:
    """Device memory as a storage that does not own it."""
    return torch._C._construct_storage_from_data_pointer(address, device, size)  # type: ignore[return-value]


def free_idle_segments() -> None:
    if not torch.cuda.is_current_stream_capturing():
        torch.cuda.empty_cache()


def require_plain_segments() -> None:
    """Raises unless PyTorch's allocator takes its memory from cudaMalloc()."""
    open_device(torch.device("cuda"))
    if (
        torch.cuda.get_allocator_backend() != "native"
        or _allocator_settings()["expandable_segments"]
    ):
        raise Error(
            errno.ENOTSUP,
            "memx.vram_allocator() needs PyTorch's default allocator; take expandable_segments and "
            "backend out of PYTORCH_ALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF",
        )


def _allocator_settings() -> Any:
    return torch.cuda.memory._snapshot()["allocator_settings"]
