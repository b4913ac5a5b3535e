"""Models whose weights are paged to a GPU."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Any

from memx import cuda
from memx._cuda.feed import Feed
from memx._memory.owners import Heap
from memx._native import library
from memx._native.constants import MEMX_TENSOR_ROLE_WEIGHT

if TYPE_CHECKING:
    import torch

    from memx._cuda.weights import Store

# A layer is on the device all at once, and so is the one after it.
_LAYERS_IN_BUDGET = 8


class Target:
    """The device= and vram_budget= of from_pretrained(), checked before anything is loaded."""

    def __init__(self, device: torch.device, vram_budget: int | str | None) -> None:
        from memx._cuda import pytorch

        self._budget = None if vram_budget is None else library.size_text(vram_budget)
        self._gpu, self._device = pytorch.open_device(device)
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

    def placing(self, options: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
        """Around transformers' from_pretrained(), whose options it changes. page() must follow."""
        from memx._cuda.loading import placing_on

        options["device_map"] = {"": self._device}
        return placing_on(self._device)

    def page(self, model: torch.nn.Module) -> None:
        """Gives a model its feed, and freezes its parameters. Ties are kept."""
        import torch

        from memx._cuda.layers import Layer, split
        from memx._cuda.weights import PagedWeight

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

        from memx._cuda.experts import slice_count
        from memx._cuda.layers import split
        from memx._cuda.loading import on_device
        from memx._cuda.weights import PagedWeight, Store

        hosts = _host_tensors(model)
        # In the order of the layers, so that one call acquires a layer.
        by_storage: dict[int, tuple[torch.Tensor, int]] = {}
        for module, slots in split(model, sys.maxsize, set()):
            for host in (hosts[table[name]] for table, name, _ in slots if table[name] in hosts):
                by_storage[host.untyped_storage().data_ptr()] = host, slice_count(module, host)
        numbers = {address: number for number, address in enumerate(by_storage)}
        store = Store(list(by_storage.values()), self._gpu, self._device, self._budget)

        moved: dict[torch.Tensor, torch.Tensor] = {}
        for old, host in hosts.items():
            number = numbers[host.untyped_storage().data_ptr()]
            moved[old] = torch.nn.Parameter(PagedWeight(store, number, host), False)
        for other in (*model.parameters(), *model.buffers()):
            if other in moved:
                continue
            is_parameter = isinstance(other, torch.nn.Parameter)
            if other.is_cpu:
                new = on_device(other, self._device)
                moved[other] = torch.nn.Parameter(new, False) if is_parameter else new
            elif is_parameter:
                other.requires_grad_(False)
        for module in model.modules():
            tables: list[dict[str, Any]] = [module._parameters, module._buffers]
            for table in tables:
                table.update({name: moved[old] for name, old in table.items() if old in moved})
        return store


def _host_tensors(model: torch.nn.Module) -> dict[torch.Tensor, torch.Tensor]:
    """For each parameter that is to be paged, its values in host memory."""
    from memx._cuda.weights import PagedWeight, is_worth_paging
    from memx._torch import moving

    hosts: dict[torch.Tensor, torch.Tensor] = {}
    heap = None
    for parameter in model.parameters():
        if isinstance(parameter, PagedWeight):
            hosts[parameter] = parameter.memx_host
        elif is_worth_paging(parameter):
            hosts[parameter] = parameter.detach().cpu()
        else:
            continue
        # It was made on the device, as a missing or quantized weight is, or read from a pickle.
        is_copy = isinstance(parameter, PagedWeight) or not parameter.is_cpu
        if is_copy and moving.is_worth_moving(host := hosts[parameter]):
            heap = heap or Heap(type(model).__name__, MEMX_TENSOR_ROLE_WEIGHT)
            moving.move(heap, [host])
    return hosts


def _never(*_arguments: object, **_options: object) -> bool:
    return False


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
