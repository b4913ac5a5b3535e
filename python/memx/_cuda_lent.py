"""The plain device tensors that a layer has during its forward().

A write to one shows in its version counter. `.data` would have a counter of its own, so here it
shares that of the weight, and so does the `.data` of the weight's views.
"""

from __future__ import annotations

import errno
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from memx._library import Error

_VIEW_METHODS = """
    __getitem__ as_strided chunk contiguous detach diagonal expand expand_as flatten movedim narrow
    permute ravel reshape reshape_as select split squeeze swapaxes t to transpose type_as unbind
    unflatten unfold unsqueeze view view_as
"""


def read_only_error(doer: object) -> Error:
    return Error(
        errno.EROFS,
        f"{doer} writes to a weight that memx pages to a GPU, and those are read-only; "
        "load the model without device=, change it and save it",
    )


class _LentView(torch.Tensor):
    # Operations then run at full speed, and give ordinary tensors.
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        if not (self.is_set_to(value) and self.dtype == value.dtype):
            raise read_only_error("an assignment to .data")


def _watching_views(method: Callable[..., Any]) -> Callable[..., Any]:
    def watched(result: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
        is_view = result is not base and torch._C._is_alias_of(result, base)
        return result.as_subclass(_LentView) if is_view else result

    def call(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if isinstance(result, torch.Tensor):
            return watched(result, self)
        return tuple(watched(each, self) for each in result)

    return call


for _name in _VIEW_METHODS.split():
    setattr(_LentView, _name, _watching_views(getattr(torch.Tensor, _name)))
for _name in ("T", "mT"):
    setattr(_LentView, _name, property(_watching_views(getattr(torch.Tensor, _name).__get__)))


class LentWeight(_LentView, torch.nn.Parameter):  # type: ignore[misc]
    pass


_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter, _LentView, LentWeight)


def _aliases(value: Any, storages: Container[int]) -> bool:
    return (
        type(value) in _PLAIN_TYPES
        and value.layout is torch.strided
        and value.untyped_storage().data_ptr() in storages
    )


def without_aliases(result: Any, storages: Container[int]) -> Any:
    """Copies the views of weights in a result, since those weights' memory will be reused."""
    if isinstance(result, torch.Tensor):
        return result.clone() if _aliases(result, storages) else result
    flat = type(result) is tuple and all(
        each is None or isinstance(each, torch.Tensor) for each in result
    )
    if not any(_aliases(each, storages) for each in (result if flat else tree_leaves(result))):
        return result
    return tree_map_only(torch.Tensor, lambda each: without_aliases(each, storages), result)
