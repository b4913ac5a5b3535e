"""transformers' layers of full and of sliding attention, with their states in Rooms."""

from __future__ import annotations

import copy
import itertools
import weakref
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from memx._hf.rooms import Rooms

_keys = itertools.count()
_stores: weakref.WeakValueDictionary[int, Store] = weakref.WeakValueDictionary()


class Store(Rooms):
    """The rooms of one cache, which a compiled graph finds by a tensor.

    With a number, each conversation would be compiled anew.
    """

    def __init__(self) -> None:
        super().__init__()
        with torch.inference_mode(False):
            self.key = torch.tensor(next(_keys), device="cpu")
        _stores[int(self.key)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, and the layers that are copied along with it move in."""
        return Store, ()


@torch.library.custom_op("memx::join_states", mutates_args=())
def _join(key: Tensor, number: int, length: int, states: Tensor) -> Tensor:
    return _stores[int(key)].join(number, length, states)


@_join.register_fake
def _shape_of_join(key: Tensor, number: int, length: int, states: Tensor) -> Tensor:
    return states.new_empty((*states.shape[:-2], length + states.shape[-2], states.shape[-1]))


def _note_length(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.length = inputs[2]


def _gradient_of_join(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    return None, None, None, gradient[..., ctx.length :, :]


_join.register_autograd(_gradient_of_join, setup_context=_note_length)


# It claims to write to the key, so that the compiler neither drops it nor changes the order.
@torch.library.custom_op("memx::keep_states", mutates_args=("key",))
def _keep(key: Tensor, number: int, length: int, joined: Tensor, window: int) -> None:
    _stores[int(key)].keep(number, length, joined, window)


class _States:
    """A layer's `keys` or `values`, as a view of their room."""

    def __init__(self, which: int, length: str) -> None:
        self._which, self._length = which, length

    def __get__(self, layer: Any, _owner: object = None) -> Any:
        if layer is None:
            return self
        if length := getattr(layer, self._length):
            return self._read(layer, length)
        # As transformers leaves it once the layer knows its dtype.
        return torch.tensor([], dtype=layer.dtype, device="cpu") if layer.is_initialized else None

    def __set__(self, layer: Any, states: Tensor | None) -> None:
        is_empty = states is None or states.numel() == 0
        if states is not None and not is_empty:
            self._write(layer, states)
        elif not torch.compiler.is_compiling():
            layer._store.drop(layer._number + self._which)
        if states is not None:
            layer.dtype = states.dtype
        setattr(layer, self._length, 0 if states is None or is_empty else states.shape[-2])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _read(self, layer: Any, length: int) -> Any:
        return layer._store.read(layer._number + self._which, length)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _write(self, layer: Any, states: Tensor) -> None:
        layer._store.write(layer._number + self._which, states)


class ManagedLayer:
    keys: Any = _States(0, "_key_count")
    values: Any = _States(1, "_value_count")
    is_initialized: bool

    def __init__(self, store: Store, **options: Any) -> None:
        self._move_in(store)
        super().__init__(**options)

    def _move_in(self, store: Store) -> None:
        self._store, self._number = store, store.count
        self._key_count = self._value_count = 0
        store.count += 2

    def lodge(self, keys: Tensor, values: Tensor) -> None:
        """Takes managed tensors without reading them."""
        self.lazy_initialization(keys, values)  # type: ignore[attr-defined]
        self._store.lodge(self._number, keys)
        self._store.lodge(self._number + 1, values)
        self._key_count, self._value_count = keys.shape[-2], values.shape[-2]

    def _extend(self, keys: Tensor, values: Tensor, window: int) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)  # type: ignore[attr-defined]
        keys = self._append(self._number, self._key_count, keys, window)
        values = self._append(self._number + 1, self._value_count, values, window)
        self._key_count = min(keys.shape[-2], window) if window else keys.shape[-2]
        self._value_count = min(values.shape[-2], window) if window else values.shape[-2]
        return keys, values

    def _append(self, number: int, length: int, states: Tensor, window: int) -> Tensor:
        if torch.compiler.is_compiling():
            joined: Tensor = _join(self._store.key, number, length, states)
            _keep(self._store.key, number, length, joined.detach(), window)
        else:
            joined = self._store.join(number, length, states)
            self._store.keep(number, length, joined, window)
        return joined

    def __getstate__(self) -> dict[str, Any]:
        # Clones, since pickling a view would write its whole shelf.
        states = [None if each is None else each.clone() for each in (self.keys, self.values)]
        return vars(self) | {"states": states}

    def __setstate__(self, state: dict[str, Any]) -> None:
        keys, values = state.pop("states")
        vars(self).update(state)
        self._store.count = max(self._store.count, self._number + 2)
        self.keys, self.values = keys, values

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = object.__new__(type(self))
        state = copy.deepcopy(vars(self), memo)
        state["_store"].count = self._store.count
        twin.__setstate__(state | {"states": (self.keys, self.values)})
        return twin

    def __copy__(self) -> Any:
        # A shallow copy of an ordinary layer is a snapshot. Here the next update would change it.
        return copy.deepcopy(self)


class FullLayer(ManagedLayer, DynamicLayer):  # type: ignore[no-untyped-call]
    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        return self._extend(key_states, value_states, window=0)

    def get_seq_length(self) -> int:
        return self._key_count


class SlidingLayer(ManagedLayer, DynamicSlidingWindowLayer):  # type: ignore[no-untyped-call]
    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        count, window = key_states.shape[-2], self.sliding_window - 1
        self.cumulative_length += count
        if not getattr(self, "record_past", False):
            return self._extend(key_states, value_states, window)
        # All is kept until crop(), and attention sees only the window.
        keys, values = self._extend(key_states, value_states, window=0)
        return keys[..., -window - count :, :], values[..., -window - count :, :]
