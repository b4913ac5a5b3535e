"""Makes PyTorch's copies between managed tensors and a GPU pass through an ordinary buffer.

A driver may read or pin the pages in the kernel, where memx cannot bring them in or keep them.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from memx import _patches
from memx._memory import owners, residency
from memx._patches import Patch

_BUFFER_SIZE = 8 << 20
# Asking PyTorch would start CUDA, which forked workers could then not use.
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
# A copy to these reads no bytes.
_DEVICES_WITHOUT_DATA = ("meta",)
_copy = torch.Tensor.copy_


def _is_managed(tensor: Any) -> bool:
    # Subclasses, as the compiler's are, may have no address.
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not torch.compiler.is_compiling()
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and torch._C._has_storage(tensor)
        and owners.is_managed(tensor.data_ptr())
    )


def _pieces(
    target: torch.Tensor, source: torch.Tensor, most: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Matching parts of two tensors of one shape, with up to `most` elements each."""
    if target.numel() <= most:
        yield target, source
    elif rows := most // target[0].numel():
        yield from zip(torch.split(target, rows), torch.split(source, rows), strict=True)
    else:
        for pair in zip(target, source, strict=True):
            yield from _pieces(*pair, most)


def _copy_through_buffer(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    if target.device.type in _DEVICES_WITHOUT_DATA:
        return _copy(target, source)
    if torch.is_grad_enabled() and (target.requires_grad or source.requires_grad):
        # Autograd needs to see one copy.
        with residency.hold(target if target.is_cpu else source):
            return _copy(target, source)
    # From NumPy, since PyTorch's own tensors may be managed too. With the target's dtype, since
    # PyTorch would otherwise cast into such a tensor.
    dtype = (source if target.is_cpu else target).dtype
    buffer = torch.from_numpy(np.empty(_BUFFER_SIZE, np.uint8)).view(dtype)
    for to, piece in _pieces(target, source.expand_as(target), len(buffer)):
        _copy(to, _copy(buffer[: piece.numel()].view(piece.shape), piece))
    return target


def _wrap_copy(original: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(original)
    def copy_(self: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        source = arguments[0] if arguments else options.get("other")
        if not isinstance(source, torch.Tensor) or self.is_cpu == source.is_cpu:
            return original(self, *arguments, **options)
        if _is_managed(self if self.is_cpu else source):
            return _copy_through_buffer(self, source)
        return original(self, *arguments, **options)

    return copy_


def _wrap_transfer(original: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(original)
    def transfer(self: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        if not _is_managed(self):
            return original(self, *arguments, **options)
        # An empty tensor shows where the arguments lead, in whichever form they come.
        probe = original(self.new_empty((0,) * max(self.dim(), 1)), *arguments, **options)
        if probe.is_cpu:
            return original(self, *arguments, **options)
        layout = options.get("memory_format") or torch.preserve_format
        target = torch.empty_like(
            self, device=probe.device, dtype=probe.dtype, memory_format=layout
        )
        return _copy_through_buffer(target, self)

    return transfer


_PATCHES = (
    Patch(_patches.TENSOR_COPY, _wrap_copy),
    Patch(_patches.TENSOR_TO, _wrap_transfer),
    Patch(_patches.TENSOR_CUDA, _wrap_transfer),
)


@functools.cache
def _has_gpu() -> bool:
    return any(map(os.path.exists, _DEVICE_FILES))


def guard_for(owner: object) -> None:
    """While this owner of managed memory lives. Does nothing on a machine that has no GPU."""
    for patch in _PATCHES if _has_gpu() else ():
        patch.keep_for(owner)
