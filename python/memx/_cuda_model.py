"""Models whose weights are paged to a GPU."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from memx import _library, cuda
from memx._cuda_feed import Feed

if TYPE_CHECKING:
    import torch

    from memx._cuda_weights import Store

# Norms and biases simply live on the device: a transfer would cost more than their memory does.
_SMALLEST_PAGED = 64 << 10
# A layer is on the device all at once, and so is the one after it.
_LAYERS_IN_BUDGET = 8


class Target:
    """The device= and vram_budget= of from_pretrained(), checked before anything is loaded."""

    def __init__(self, device: torch.device, vram_budget: int | str | None) -> None:
        from memx import _cuda_torch

        self._budget = None if vram_budget is None else _library.size_text(vram_budget)
        self._gpu, self._device = _cuda_torch.open_device(device)
        cuda.device_info(self._gpu)

    @staticmethod
    def of(device: Any, vram_budget: int | str | None) -> Target | None:
        """None for the CPU."""
        import torch

        wanted = torch.device("cuda", device) if isinstance(device, int) else device
        wanted = torch.device("cpu" if wanted is None else wanted)
        if wanted.type == "cuda":
            return Target(wanted, vram_budget)
        if wanted.type != "cpu":
            raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
        if vram_budget is not None:
            raise ValueError('vram_budget= needs device="cuda"')
        return None

    def page(self, model: torch.nn.Module) -> None:
        """Moves a model from the CPU, and freezes its parameters. Ties are kept."""
        import torch

        from memx._cuda_layers import Layer, split
        from memx._cuda_weights import PagedWeight

        with torch.inference_mode(False), torch.no_grad():
            store = self._replace_tensors(model)
        most_bytes = cuda.device_info(self._gpu).budget_bytes // _LAYERS_IN_BUDGET
        for module, slots in split(model, most_bytes, set()):
            if paged := [each for each in slots if isinstance(each.table[each.name], PagedWeight)]:
                module.forward = Layer(module, paged, store)
        model._register_state_dict_hook(_show_host_tensors)  # type: ignore[no-untyped-call]
        # On a GPU, generate() compiles unasked for a static cache, and its graphs would keep the
        # addresses of temporaries. The disable_compile option would be saved with the model.
        for module in model.modules():
            if hasattr(module, "_valid_auto_compile_criteria"):
                vars(module)["_valid_auto_compile_criteria"] = _never

    def _replace_tensors(self, model: torch.nn.Module) -> Store:
        import torch

        from memx._cuda_weights import PagedWeight, Store

        large = [each for each in model.parameters() if _is_worth_paging(each)]
        by_storage = {each.untyped_storage().data_ptr(): each for each in large}
        numbers = {address: number for number, address in enumerate(by_storage)}
        store = Store(list(by_storage.values()), self._gpu, self._device, self._budget)

        moved: dict[torch.Tensor, torch.Tensor] = {}
        for old in large:
            number = numbers[old.untyped_storage().data_ptr()]
            moved[old] = torch.nn.Parameter(PagedWeight(store, number, old.detach()), False)
        for other in (*model.parameters(), *model.buffers()):
            if other not in moved:
                # The clone keeps managed memory away from the driver.
                new = other.detach().clone().to(self._device)
                is_parameter = isinstance(other, torch.nn.Parameter)
                moved[other] = torch.nn.Parameter(new, False) if is_parameter else new
        for module in model.modules():
            tables: list[dict[str, Any]] = [module._parameters, module._buffers]
            for table in tables:
                table.update({name: moved[old] for name, old in table.items() if old is not None})
        return store


def _never(*_arguments: object, **_options: object) -> bool:
    return False


def _is_worth_paging(parameter: torch.Tensor) -> bool:
    import torch

    return (
        type(parameter) is torch.nn.Parameter
        and parameter.is_cpu
        and parameter.layout is torch.strided
        and not parameter.is_quantized
        and parameter.nbytes >= _SMALLEST_PAGED
    )


def _show_host_tensors(_module: object, state: dict[str, Any], *_: object) -> None:
    """Lets a model be saved without a detour through the device."""
    import torch

    for name, value in state.items():
        # With keep_vars=True it has the parameters themselves.
        if hasattr(value, "memx_host") and not isinstance(value, torch.nn.Parameter):
            state[name] = value.memx_host


def feed_of(model: torch.nn.Module) -> Feed:
    """What pages a model, or any part of one, that was loaded with device="cuda"."""
    for parameter in model.parameters():
        if isinstance(feed := getattr(parameter, "memx_feed", None), Feed):
            return feed
    raise ValueError(
        f"memx pages none of this {type(model).__name__}'s weights to a GPU; "
        'load it with memx.from_pretrained(..., device="cuda")'
    )


# There is one, for good: PyTorch's pools may keep only a bare pointer to it.
@functools.cache
def vram_allocator() -> torch.cuda.memory.CUDAPluggableAllocator:
    """An allocator for activations that evicts weights to make room. Use it through a pool:

    pool = torch.cuda.MemPool(memx.vram_allocator().allocator())
    with torch.cuda.use_mem_pool(pool): ...
    """
    _library.require("torch", "memx.vram_allocator()")
    import torch

    return torch.cuda.memory.CUDAPluggableAllocator(
        str(_library.PATH), "memx_gpu_torch_alloc", "memx_gpu_torch_free"
    )
