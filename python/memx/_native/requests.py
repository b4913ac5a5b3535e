"""Builders for the structs that describe a tensor, or which part of it is wanted. All are pure."""

import ctypes
from collections.abc import Sequence

from memx._native.constants import MEMX_WS_FLAG_HOT, MEMX_WS_FLAG_PREFETCH
from memx._native.structs import KVCacheWindow, Struct, TensorDesc, WeightWindow, WSIntent

__all__ = ["kv_cache_window", "kv_sliding_window", "tensor_desc", "weight_window", "ws_intent"]

# An offset and a length, in bytes.
Range = tuple[int, int]


def sized(kind: type[Struct], **fields: object) -> Struct:
    return kind(struct_size=ctypes.sizeof(kind), **fields)


def tensor_desc(
    role: int,
    dtype: int,
    layout: int,
    flags: int,
    shape: Sequence[int] = (),
    stride: Sequence[int] = (),
    layer_index: int = 0,
    head_index: int = 0,
) -> TensorDesc:
    """For Context.malloc_tensor(), which refuses a shape of more than four dimensions."""
    return sized(
        TensorDesc,
        role=role,
        dtype=dtype,
        layout=layout,
        flags=flags,
        rank=len(shape),
        shape=tuple(shape[:4]),
        stride=tuple(stride[:4]),
        layer_index=layer_index,
        head_index=head_index,
    )


def _window(kind: type[Struct], **ranges: Range) -> Struct:
    fields: dict[str, int] = {}
    for name, (offset, length) in ranges.items():
        fields |= {f"{name}_offset": offset, f"{name}_length": length}
    return sized(kind, **fields)


def kv_cache_window(
    managed: Range = (0, 0), hot: Range = (0, 0), prefetch: Range = (0, 0)
) -> KVCacheWindow:
    """What may be compressed, what stays resident and what comes next, as (offset, length)."""
    return _window(KVCacheWindow, managed=managed, hot=hot, prefetch=prefetch)


def weight_window(
    managed: Range = (0, 0), hot: Range = (0, 0), prefetch: Range = (0, 0)
) -> WeightWindow:
    """As kv_cache_window(), for a weight."""
    return _window(WeightWindow, managed=managed, hot=hot, prefetch=prefetch)


def kv_sliding_window(
    token_bytes: int,
    hot_tokens: int,
    prefetch_tokens: int = 0,
    total_bytes: int | None = None,
    start_token: int = 0,
) -> KVCacheWindow:
    """Three ranges in a row, with the hot one at `start_token`, all cut off at `total_bytes`."""

    def offset_of(token: int) -> int:
        offset = token * token_bytes
        return offset if total_bytes is None else min(offset, total_bytes)

    hot = offset_of(start_token)
    ahead = offset_of(start_token + hot_tokens)
    end = offset_of(start_token + hot_tokens + prefetch_tokens)
    return kv_cache_window((0, hot), (hot, ahead - hot), (ahead, end - ahead))


def ws_intent(
    ptr: ctypes.c_void_p | int | None,
    offset: int,
    length: int,
    prefetch_length: int = 0,
    flags: int | None = None,
    priority: int = 0,
) -> WSIntent:
    """For Context.apply_ws(). `ptr` is an Allocation's, and the flags default to HOT | PREFETCH."""
    if flags is None:
        flags = MEMX_WS_FLAG_HOT | MEMX_WS_FLAG_PREFETCH
    numbers = {
        "offset": offset,
        "length": length,
        "prefetch_length": prefetch_length,
        "flags": flags,
        "priority": priority,
    }
    return sized(WSIntent, ptr=ptr, **{name: int(value) for name, value in numbers.items()})
