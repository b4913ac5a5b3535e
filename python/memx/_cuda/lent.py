"""Keeps the plain device tensors that a layer is lent from being written or kept."""

from __future__ import annotations

import errno
import weakref
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from memx import _patches
from memx._native.library import Error
from memx._patches import Patch
from memx._torch.tensors import PLAIN_TYPES

_has_storage = torch._C._has_storage
# Tells storages apart without making an object for them.
storage_id: Callable[[torch.Tensor], int] = torch._C._storage_address  # type: ignore[attr-defined]


def read_only_error(doer: object) -> Error:
    return Error(
        errno.EROFS,
        f"{doer} writes to a weight that memx pages to a GPU, and those are read-only; "
        "load the model without device=, change it and save it",
    )


def _aliases(value: Any, storages: Container[int]) -> bool:
    return type(value) in PLAIN_TYPES and _has_storage(value) and storage_id(value) in storages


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


class _DataWatch:
    """Stands in for Tensor.data while a model is paged, and is the same for any other tensor.

    A write to a lent weight shows in its version counter, but `.data` would have a counter of its
    own. A subclass could not see the `.data` of a view, and would slow every operation down.
    """

    def __init__(self) -> None:
        self._lent: weakref.WeakValueDictionary[int, torch.UntypedStorage]
        self._lent = weakref.WeakValueDictionary()
        self._patch = Patch(_patches.TENSOR_DATA, self._wrap)

    def keep_for(self, user: object) -> None:
        self._patch.keep_for(user)

    def lend(self, tensor: torch.Tensor) -> torch.UntypedStorage:
        """Watches the tensor's storage for as long as the result is kept."""
        return self._lent.setdefault(storage_id(tensor), tensor.untyped_storage())

    def _wrap(self, original: Any) -> property:
        def read(tensor: torch.Tensor) -> Any:
            return tensor.detach() if _aliases(tensor, self._lent) else original.__get__(tensor)

        def assign(tensor: torch.Tensor, value: torch.Tensor) -> None:
            if not _aliases(tensor, self._lent):
                original.__set__(tensor, value)
            elif not (tensor.is_set_to(value) and tensor.dtype == value.dtype):
                raise read_only_error("an assignment to .data")

        return property(read, assign)


DATA_WATCH = _DataWatch()
