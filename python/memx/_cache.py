"""A transformers KV cache in managed memory."""

from __future__ import annotations

import copy
import functools
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from memx import _tensors
from memx._memory import Heap
from memx.runtime import MEMX_TENSOR_ROLE_KV_CACHE

_FIRST_CAPACITY = 64


def _without_length(states: torch.Tensor) -> tuple[object, ...]:
    return states.dtype, states.shape[:-2], states.shape[-1]


class _States:
    """One layer's keys or values, [batch, heads, tokens, width], with room for more tokens."""

    def __init__(self, heap: Heap, states: torch.Tensor | None = None) -> None:
        self._heap = heap
        self._room: torch.Tensor | None = None
        self.view: torch.Tensor | None = None
        self.replace(states)

    def __deepcopy__(self, memo: dict[int, Any]) -> _States:
        return _States(copy.deepcopy(self._heap, memo), self.view)

    def __reduce__(self) -> tuple[Any, ...]:
        return _States, (self._heap, None if self.view is None else self.view.clone())

    def replace(self, states: torch.Tensor | None) -> None:
        if states is None or states.numel() == 0:
            self._room, self.view = None, None if states is None else states.detach().clone()
            return
        if not states.is_cpu:
            raise ValueError(f"memx.KVCache keeps states on the CPU, not on {states.device}")
        room, length = self._room, states.shape[-2]
        if room is None or _without_length(room) != _without_length(states):
            room = self._new_room(states, length)
        elif (states.data_ptr(), states.stride()) == (room.data_ptr(), room.stride()):
            self.view = room[..., :length, :]
            return
        elif length > room.shape[-2] or (
            states.untyped_storage().data_ptr() == room.untyped_storage().data_ptr()
        ):
            room = self._new_room(states, length)
        self._room, self.view = room, room[..., :length, :].copy_(states.detach())

    def append(self, states: torch.Tensor) -> torch.Tensor:
        """Returns all the states, in a new tensor as DynamicCache does.

        A view of the room has other strides, for which attention may round differently.
        """
        room, past = self._room, self.view
        joined = torch.cat([states] if past is None else [past, states], dim=-2)
        end = joined.shape[-2]
        if room is None or _without_length(room) != _without_length(joined) or end > room.shape[-2]:
            self.replace(joined)
        else:
            room[..., end - states.shape[-2] : end, :] = states.detach()
            self.view = room[..., :end, :]
        return joined

    def _new_room(self, like: torch.Tensor, length: int) -> torch.Tensor:
        # Pages that are never touched cost nothing.
        capacity = max(2 * length, _FIRST_CAPACITY)
        return _tensors.zeros(self._heap, (*like.shape[:-2], capacity, like.shape[-1]), like.dtype)


class _Managed:
    """Sends whatever a layer assigns to `keys` and `values` into managed memory."""

    def __init__(self, heap: Heap, **options: Any) -> None:
        self._keys, self._values = _States(heap), _States(heap)
        super().__init__(**options)

    def __copy__(self) -> _Managed:
        # A shallow copy of an ordinary layer is a snapshot. Here the next update would change it.
        return copy.deepcopy(self)

    @property
    def keys(self) -> Any:
        return self._keys.view

    @keys.setter
    def keys(self, states: Any) -> None:
        self._keys.replace(states)

    @property
    def values(self) -> Any:
        return self._values.view

    @values.setter
    def values(self, states: Any) -> None:
        self._values.replace(states)


class _FullLayer(_Managed, DynamicLayer):  # type: ignore[no-untyped-call]
    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        return self._keys.append(key_states), self._values.append(value_states)


class _SlidingLayer(_Managed, DynamicSlidingWindowLayer):  # type: ignore[no-untyped-call]
    pass


class KVCache(DynamicCache):
    """A DynamicCache whose keys and values count against memx's budget. Not thread-safe.

    An idle cache is compressed, and spilled when the budget needs the room; memx.sleep() does
    that at once. `config` tells which layers have a sliding window.
    """

    def __init__(self, config: PreTrainedConfig | None = None) -> None:
        super().__init__(config=config)
        heap = Heap("KVCache", MEMX_TENSOR_ROLE_KV_CACHE)
        if self.layer_class_to_replicate is not None:
            make_layer: Any = functools.partial(_FullLayer, heap)
            self.layer_class_to_replicate = make_layer
        for index, layer in enumerate(self.layers):
            if type(layer) is DynamicLayer:
                self.layers[index] = _FullLayer(heap)
            elif type(layer) is DynamicSlidingWindowLayer:
                self.layers[index] = _SlidingLayer(heap, sliding_window=layer.sliding_window)
