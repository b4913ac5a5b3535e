"""Where a conversation's keys and values lie in managed memory, with room for more tokens.

A server parks thousands of conversations, and each tensor object costs a kilobyte outside the
budget. So states of one shape share an allocation, and are tensors only while they are used.
"""

from __future__ import annotations

import collections
import mmap
import weakref
from typing import NamedTuple

import torch
from torch import Tensor

from memx._memory.owners import Heap
from memx._native.constants import MEMX_TENSOR_ROLE_KV_CACHE
from memx._torch import moving, tensors

_LEAST_SPARE_TOKENS = 64
# Attention has the keys and values of one layer, while those of the next are being joined.
_idle_buffers: collections.deque[mmap.mmap] = collections.deque(maxlen=4)


def _scratch(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Memory that is used again once the tensor has gone.

    From malloc, each token would take a slightly larger block, and glibc keeps the old ones.
    """
    size = torch.Size(shape).numel() * dtype.itemsize
    try:
        buffer = _idle_buffers.pop()
    except IndexError:
        buffer = None
    if buffer is None or len(buffer) < size:
        buffer = mmap.mmap(-1, max(2 * size, mmap.PAGESIZE), flags=mmap.MAP_PRIVATE)
    lent = memoryview(buffer)
    weakref.finalize(lent, _idle_buffers.append, buffer).atexit = False
    return torch.frombuffer(lent, dtype=dtype, count=size // dtype.itemsize).view(shape)


def _kind_of(states: Tensor) -> tuple[object, ...]:
    """All but the number of tokens."""
    return states.dtype, states.shape[:-2], states.shape[-1]


class _Shelf:
    """Rooms of one shape: [rooms, batch, heads, tokens, width]."""

    __slots__ = ("__weakref__", "taken", "tensor")

    def __init__(self, tensor: Tensor, taken: int = 0) -> None:
        self.tensor, self.taken = tensor, taken


class _Room(NamedTuple):
    shelf: _Shelf
    number: int
    # Tokens before this one have left a sliding window.
    start: int = 0

    def tokens(self, first: int, count: int) -> Tensor:
        return self.shelf.tensor[self.number].narrow(-2, self.start + first, count)

    def has_space(self, like: Tensor, count: int) -> bool:
        *_, capacity, width = shape = self.shelf.tensor.shape
        kind = self.shelf.tensor.dtype, shape[1:-2], width
        return kind == _kind_of(like) and self.start + count <= capacity


class Rooms:
    """States by their numbers, whose lengths the caller keeps. Not thread-safe."""

    def __init__(self) -> None:
        self.count = 0
        self._heap = Heap("KVCache", MEMX_TENSOR_ROLE_KV_CACHE)
        self._rooms: dict[int, _Room] = {}

    def read(self, number: int, length: int) -> Tensor:
        """A view, which a later change may overwrite."""
        return self._rooms[number].tokens(0, length)

    def drop(self, number: int) -> None:
        self._rooms.pop(number, None)

    def lodge(self, number: int, states: Tensor) -> None:
        """Leaves the states where they are, until they grow."""
        self._rooms[number] = _Room(_Shelf(states[None], taken=1), 0)

    def write(self, number: int, states: Tensor, window: int = 0) -> None:
        """`window` is the most tokens that will be kept, or 0 for all."""
        if not states.is_cpu:
            raise ValueError(f"memx.KVCache keeps states on the CPU, not on {states.device}")
        states, length = states.detach(), states.shape[-2]
        room = self._rooms.get(number)
        if room is not None and room.has_space(states, length):
            here = room.tokens(0, length)
            if (states.data_ptr(), states.stride()) == (here.data_ptr(), here.stride()):
                return
        if room is not None:
            room = room._replace(start=0)
            if (
                states.untyped_storage().data_ptr()
                == room.shelf.tensor.untyped_storage().data_ptr()
            ):
                states = _scratch(states.shape, states.dtype).copy_(states)
        if room is None or not room.has_space(
            states, _with_spare(length, window) if window else length
        ):
            room = self._new_room(states, window, max(self.count, number + 2))
        room.tokens(0, length).copy_(states)
        self._rooms[number] = room

    def join(self, number: int, length: int, states: Tensor) -> Tensor:
        """The room's tokens and then these, in a new tensor.

        A view of the room would have other strides, for which attention may round differently.
        """
        return _joined(self.read(number, length) if length else None, states)

    def keep(self, number: int, length: int, joined: Tensor, window: int) -> None:
        """Takes what join() gave, and keeps its last `window` tokens, or all if that is 0."""
        room, total = self._rooms.get(number) if length else None, joined.shape[-2]
        kept = min(total, window or total)
        if room is not None and room.has_space(joined, total):
            room.tokens(length, total - length).copy_(joined.detach()[..., length:, :])
            self._rooms[number] = room._replace(start=room.start + total - kept)
        elif kept:
            self.write(number, joined.narrow(-2, total - kept, kept), window)

    def _new_room(self, like: Tensor, window: int, rooms: int) -> _Room:
        """`rooms` is the size of a new shelf."""
        length = like.shape[-2]
        # Pages that are never touched cost nothing, but those that a window has left behind do.
        capacity = max(2 * length, _LEAST_SPARE_TOKENS)
        if window:
            capacity = max(min(capacity, _with_spare(window, window)), _with_spare(length, window))
        shape = (*like.shape[:-2], capacity, like.shape[-1])
        for shelf in {room.shelf for room in self._rooms.values()}:
            fits = (shelf.tensor.dtype, shelf.tensor.shape[1:]) == (like.dtype, shape)
            if fits and shelf.taken < len(shelf.tensor):
                break
        else:
            shelf = _Shelf(tensors.zeros(self._heap, (rooms, *shape), like.dtype))
            # A prompt's activations have just been freed, among blocks that stay.
            moving.give_back_freed_memory()
        shelf.taken += 1
        return _Room(shelf, shelf.taken - 1)


def _with_spare(length: int, window: int) -> int:
    """A window moves back to its room's start when it reaches the end, which should be seldom."""
    return length + max(window // 8, _LEAST_SPARE_TOKENS)


def _joined(past: Tensor | None, states: Tensor) -> Tensor:
    parts = [states] if past is None else [past, states]
    needs_gradient = states.requires_grad and torch.is_grad_enabled()
    if (
        needs_gradient
        or _kind_of(parts[0]) != _kind_of(states)
        or not (states.is_cpu and states.numel())
    ):
        return torch.cat(parts, dim=-2)
    length = sum(part.shape[-2] for part in parts)
    joined = _scratch((*states.shape[:-2], length, states.shape[-1]), states.dtype)
    if past is not None:
        joined.narrow(-2, 0, past.shape[-2]).copy_(past)
    joined.narrow(-2, length - states.shape[-2], states.shape[-2]).copy_(states)
    return joined
