"""Parameters that say they are on a GPU, and are brought there when something reads them."""

from __future__ import annotations

import abc
import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from memx._cuda import pytorch
from memx._cuda.feed import Feed, Source
from memx._cuda.lent import DATA_WATCH, read_only_error, storage_id, without_aliases
from memx._torch.tensors import stored_name_of

# Norms and biases simply live on the device: a transfer would cost more than their memory does.
_SMALLEST_PAGED = 64 << 10


def is_worth_paging(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) is torch.nn.Parameter
        and tensor.layout is torch.strided
        and not tensor.is_quantized
        and tensor.nbytes >= _SMALLEST_PAGED
    )


class Home(abc.ABC):
    """What brings paged weights to their device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @abc.abstractmethod
    def acquired(
        self, weight: PagedWeight, writer: object | None
    ) -> contextlib.AbstractContextManager[torch.Tensor]:
        """The weight as a plain tensor. `writer` is the operation, if that will write to it."""


class Store(Home):
    """A model's storages, numbered as its feed numbers them. Thread-safe."""

    def __init__(
        self,
        hosts: Sequence[tuple[torch.Tensor, int]],
        gpu: int,
        device: torch.device,
        budget: bytes | None,
    ) -> None:
        """`hosts` has a tensor for each storage, and its number of slices."""
        super().__init__(device)
        self.gpu = gpu
        sources = []
        for host, slices in hosts:
            storage, dtype = host.untyped_storage(), stored_name_of(host.dtype)
            sources.append(Source(storage, storage.data_ptr(), storage.nbytes(), dtype, slices))
        self.feed = Feed(sources, gpu, budget)
        DATA_WATCH.keep_for(self)

    @contextlib.contextmanager
    def acquired(self, weight: PagedWeight, writer: object | None) -> Iterator[torch.Tensor]:
        if writer is not None:
            raise read_only_error(writer)
        stream, address = pytorch.current_stream(self.gpu), ctypes.c_uint64()
        self.feed._acquire(weight.number, 1, stream, ctypes.addressof(address))
        try:
            yield weight.at(address.value)
        finally:
            self.feed._release(weight.number, 1, stream)


class PagedWeight(torch.Tensor):
    """A view of one of a Home's storages. It has no device memory of its own."""

    store: Any
    number: int
    # The same view of the storage in host memory.
    memx_host: torch.Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, store: Home, number: int, host: torch.Tensor) -> PagedWeight:
        # A view of an ordinary tensor has to be an ordinary one, whatever the mode.
        with torch.inference_mode(False):
            self = torch.Tensor._make_wrapper_subclass(
                cls,
                host.shape,
                strides=host.stride(),
                storage_offset=host.storage_offset(),
                dtype=host.dtype,
                device=store.device,
            )
        self.store, self.number, self.memx_host = store, number, host
        return self

    @property
    def memx_feed(self) -> Feed:
        feed: Feed = self.store.feed
        return feed

    # PyTorch's setter is not dispatched: it would take the new shape and type, and lose the values.
    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        # Module.to() assigns even if it has nothing to change.
        if not (isinstance(value, PagedWeight) and value._identity() == self._identity()):
            raise read_only_error(
                "an assignment to .data, as in to() or resize_token_embeddings(),"
            )

    def _identity(self) -> tuple[object, ...]:
        return self.store, self.number, self.dtype, self.storage_offset(), self.shape, self.stride()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"PagedWeight(size={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}')"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.memx_host.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()

    def at(self, address: int) -> torch.Tensor:
        """A plain tensor, given the device address of the acquired storage."""
        host, device = self.memx_host, self.store.device
        with torch.inference_mode(False):
            storage = pytorch.storage_at(address, host.untyped_storage().nbytes(), device)
            plain = torch.empty(0, dtype=host.dtype, device=device)
            return plain.set_(storage, host.storage_offset(), host.shape, host.stride())

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operation: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        written: set[int] = set()
        for position, formal in enumerate(operation._schema.arguments):
            if formal.alias_info is not None and formal.alias_info.is_write:
                actual = args[position] if position < len(args) else kwargs.get(formal.name)
                written.update(map(id, tree_leaves(actual)))

        if operation.is_view:
            # Some, such as to() and reshape(), are views or copies as the case may be.
            if (result := operation.decompose(*args, **kwargs)) is not NotImplemented:
                return result
            if isinstance(base := args[0], cls):
                views = operation(base.memx_host, *args[1:], **kwargs)
                return tree_map_only(torch.Tensor, lambda v: cls(base.store, base.number, v), views)

        storages = set()
        with contextlib.ExitStack() as releases:

            def acquire(weight: PagedWeight) -> torch.Tensor:
                writer = operation if id(weight) in written else None
                plain: torch.Tensor = releases.enter_context(weight.store.acquired(weight, writer))
                storages.add(storage_id(plain))
                return plain

            args, kwargs = tree_map_only(cls, acquire, (args, kwargs))
            return without_aliases(operation(*args, **kwargs), storages)
