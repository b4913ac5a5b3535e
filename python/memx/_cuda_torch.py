"""The few steps of paging a model that need PyTorch to have a GPU. The rest runs anywhere."""

import errno

import torch

from memx._library import Error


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


class _DeviceBytes:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "version": 2,
            "typestr": "|u1",
            "shape": (size,),
            "strides": None,
            "data": (address, False),
        }


def storage_at(address: int, size: int, device: torch.device) -> torch.UntypedStorage:
    """Device memory, which must be mapped now, as a storage that does not own it."""
    return torch.as_tensor(_DeviceBytes(address, size), device=device).untyped_storage()
