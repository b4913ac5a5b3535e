"""Has transformers load a model for a GPU, while its large weights stay in host memory.

transformers chooses kernels by its device_map and by where the parameters say they are, so a model
that was loaded for the CPU and moved afterwards would not be the same model.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.modules import module as hooks

from memx import _patches
from memx._cuda.weights import Home, PagedWeight, is_worth_paging
from memx._patches import Patch


class _StaysOnHost(torch.Tensor):
    """A stored tensor that transformers may cast, and then fuse with others, but not move."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self if index is ... else super().__getitem__(index)

    def to(self, device: Any = None, dtype: Any = None) -> torch.Tensor:  # type: ignore[override]
        return self.detach().to(dtype=dtype)


def staying_on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_subclass(_StaysOnHost)


class _Unbound(Home):
    """Where weights are until the model is whole, and so can be given a feed."""

    @contextlib.contextmanager
    def acquired(self, weight: PagedWeight, writer: object | None) -> Iterator[torch.Tensor]:
        copy = on_device(weight.memx_host, self.device)
        yield copy
        if writer is not None:
            weight.memx_host.copy_(copy.cpu())


def on_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    # The clone keeps managed memory away from the driver.
    with torch.inference_mode(False):
        return tensor.detach().clone().to(device)


@contextlib.contextmanager
def placing_on(device: torch.device) -> Iterator[None]:
    """Makes each tensor that this thread gives a module say that it is on the device."""
    home, thread = _Unbound(device), threading.current_thread()

    def place(_module: object, _name: str, tensor: torch.Tensor | None) -> Any:
        if threading.current_thread() is not thread or tensor is None or not tensor.is_cpu:
            return None
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or hasattr(
            tensor, "_memx_placed"
        ):
            return None
        if is_worth_paging(tensor):
            placed: torch.Tensor = PagedWeight(home, 0, tensor.detach())
        else:
            placed = on_device(tensor, device)
        if isinstance(tensor, torch.nn.Parameter):
            placed = torch.nn.Parameter(placed, tensor.requires_grad)
        # transformers marks what it has loaded, so as not to initialize it again.
        vars(placed).update(vars(tensor), _memx_placed=True)
        return placed

    def skipping(warm_up: Callable[..., None]) -> Callable[..., None]:
        """It would take as much of the card as the whole model needs."""

        def warm_up_others(*arguments: Any, **options: Any) -> None:
            if threading.current_thread() is not thread:
                warm_up(*arguments, **options)

        return warm_up_others

    with (
        hooks.register_module_parameter_registration_hook(place),
        hooks.register_module_buffer_registration_hook(place),
        Patch(_patches.ALLOCATOR_WARMUP, skipping).applied(),
    ):
        yield
