"""What PyTorch does differently, on one thread, while a loader builds its modules."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from memx import _patches
from memx._memory import multiply, owners
from memx._memory.files import Checkpoint
from memx._native.constants import PAGE_BYTES
from memx._patches import Patch
from memx._torch import moving, tensors
from memx._torch.adoption import Adoption

_current: contextvars.ContextVar[Loading | None] = contextvars.ContextVar("loading", default=None)


class _Twin:
    """A checkpoint that is opened once more, so that its tensors can be given away as copies."""

    def __init__(self, original: Checkpoint) -> None:
        self._file = original.open_again()
        entries = self._file.entries if self._file is not None else ()
        pairs = zip(original.entries, entries, strict=False)
        self._spare = {(ours.address, ours.size): theirs for ours, theirs in pairs}

    def take(self, source: Tensor) -> Tensor | None:
        """Each whole tensor, once."""
        entry = self._spare.pop((source.data_ptr(), source.nbytes), None)
        if entry is None or self._file is None:
            return None
        storage = tensors.storage_in(self._file, entry.address, entry.size)
        return tensors.over(storage, source.dtype, source.shape)


class Loading:
    """Without `adopts` only casts are seen to, and modules are left to the caller."""

    def __init__(self, name: str, adopts: bool) -> None:
        self.adoption = Adoption(name)
        self._adopts = adopts
        self._modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._twins: weakref.WeakKeyDictionary[Checkpoint, _Twin] = weakref.WeakKeyDictionary()
        self._is_over = False

    @staticmethod
    def current() -> Loading | None:
        if torch.compiler.is_compiling():
            return None
        # A task that was started in the block keeps its context.
        loading = _current.get()
        return None if loading is None or loading._is_over else loading

    @contextlib.contextmanager
    def under_way(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for patch in _PATCHES:
                stack.enter_context(patch.applied())
            stack.callback(_current.reset, _current.set(self))
            try:
                yield
            finally:
                self._is_over = True
                self._twins.clear()
        self.adoption.settle(list(self._modules.values()))

    def notice(self, module: nn.Module) -> None:
        if self._adopts:
            self._modules[id(module)] = module
            self.adoption.notice(module)

    def private_view_of(self, file: Checkpoint, source: Tensor) -> Tensor | None:
        """A tensor that equals `source` and shares nothing with it, if that needs no copy."""
        if not file.is_unchanged(source.data_ptr(), source.nbytes):
            return None
        if file not in self._twins:
            self._twins[file] = _Twin(file)
        return self._twins[file].take(source)


def _noticing(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(self: nn.Module, *arguments: Any, **options: Any) -> Any:
        result = original(self, *arguments, **options)
        if (loading := Loading.current()) is not None:
            loading.notice(self)
        return result

    return method


def _wrap_to(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A stored tensor is cast straight into the heap."""

    @functools.wraps(original)
    def to(self: Tensor, *arguments: Any, **options: Any) -> Tensor:
        loading = Loading.current()
        is_stored = loading is not None and not self.requires_grad and tensors.file_of(self)
        if loading is None or not is_stored or not self.is_contiguous():
            return original(self, *arguments, **options)
        # An empty tensor shows where the arguments lead, in whichever form they come.
        probe = original(self.new_empty((0,) * self.dim() or 0), *arguments, **options)
        is_cast = probe.is_cpu and probe.dtype != self.dtype and "memory_format" not in options
        if not is_cast or self.numel() * probe.itemsize < PAGE_BYTES:
            return original(self, *arguments, **options)
        return tensors.zeros(loading.adoption.heap, self.shape, probe.dtype).copy_(self)

    return to


def _is_bytewise(target: Tensor, source: Tensor) -> bool:
    """Whether target.copy_(source) only copies one run of bytes to another place."""
    return (
        tensors.is_plain(target)
        and (target.dtype, target.shape) == (source.dtype, source.shape)
        and target.is_contiguous()
        and source.is_contiguous()
        and not target.is_inference()
        and not (torch.is_grad_enabled() and (target.requires_grad or source.requires_grad))
        and tensors.file_of(target) is None
    )


def _can_be_replaced(target: Tensor) -> bool:
    """Whether nothing can tell if it is given other memory."""
    if type(target) is not nn.Parameter or target.nbytes != target.untyped_storage().nbytes():
        return False
    is_pytorchs = moving.is_worth_moving(target) and target.untyped_storage().resizable()
    is_ours = owners.is_block(target.data_ptr())
    return (is_pytorchs or is_ours) and not moving.has_other_users([target])


def _wrap_copy(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """load_state_dict() gives a parameter the file's pages, and no copy of them."""

    @functools.wraps(original)
    def copy_(self: Tensor, *arguments: Any, **options: Any) -> Tensor:
        loading, source = Loading.current(), arguments[0] if arguments else None
        file = None if loading is None else tensors.file_of(source)
        if loading is None or source is None or not isinstance(file, Checkpoint):
            return original(self, *arguments, **options)
        if not _is_bytewise(self, source):
            return original(self, *arguments, **options)
        view = loading.private_view_of(file, source) if _can_be_replaced(self) else None
        if view is not None:
            self.data = view
            moving.give_back_freed_memory()
        else:
            # Not by its pointer, which would make its neighbours resident too.
            multiply.copy(source.data_ptr(), source.nbytes, self.data_ptr())
        torch.autograd.graph.increment_version(self)
        return self

    return copy_


_PATCHES = (
    Patch(_patches.REGISTER_PARAMETER, _noticing),
    Patch(_patches.REGISTER_BUFFER, _noticing),
    Patch(_patches.LOAD_FROM_STATE_DICT, _noticing),
    Patch(_patches.UNPICKLE_MODULE, _noticing),
    Patch(_patches.TENSOR_TO, _wrap_to),
    Patch(_patches.TENSOR_COPY, _wrap_copy),
)
