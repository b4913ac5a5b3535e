"""The structs of memx_runtime.h, which explains their fields."""

import ctypes
import inspect
from collections.abc import MutableSequence
from typing import Annotated, TypeVar, get_args

__all__ = [
    "AllocationInfo",
    "CapsuleStats",
    "ContextStats",
    "KVCacheWindow",
    "Pressure",
    "Stats",
    "TensorDesc",
    "WSIntent",
    "WSTile",
    "WeightWindow",
]

# What Python reads from a field, and what C stores there.
Int = Annotated[int, ctypes.c_int]
U32 = Annotated[int, ctypes.c_uint32]
U64 = Annotated[int, ctypes.c_uint64]
Size = Annotated[int, ctypes.c_size_t]
Address = Annotated[int | None, ctypes.c_void_p]
FourU64 = Annotated[MutableSequence[int], ctypes.c_uint64 * 4]

Struct = TypeVar("Struct", bound=ctypes.Structure)


def laid_out(struct: type[Struct]) -> type[Struct]:
    """Takes the layout from the annotations, so that C and type checkers read the same list."""
    annotations = inspect.get_annotations(struct)
    struct._fields_ = [(name, get_args(kind)[1]) for name, kind in annotations.items()]
    return struct


@laid_out
class ContextStats(ctypes.Structure):
    """memx_runtime_context_stats_t"""

    bytes_in_use: U64
    peak_bytes_in_use: U64
    allocations_live: U64
    allocations_total: U64
    quota_bytes: U64
    allocation_failures_quota: U64
    pressure_events: U64
    tensor_bytes_in_use: U64
    tensor_allocations_live: U64
    weight_bytes_in_use: U64
    kv_cache_bytes_in_use: U64
    hot_bytes_in_use: U64
    no_compress_bytes_in_use: U64


@laid_out
class TensorDesc(ctypes.Structure):
    """memx_runtime_tensor_desc_t"""

    struct_size: U32
    role: U32
    dtype: U32
    layout: U32
    flags: U32
    rank: U32
    shape: FourU64
    stride: FourU64
    layer_index: U32
    head_index: U32
    reserved: FourU64


@laid_out
class KVCacheWindow(ctypes.Structure):
    """memx_runtime_kv_cache_window_t"""

    struct_size: U32
    _reserved0: U32
    managed_offset: Size
    managed_length: Size
    hot_offset: Size
    hot_length: Size
    prefetch_offset: Size
    prefetch_length: Size
    reserved: FourU64


@laid_out
class WeightWindow(ctypes.Structure):
    """memx_runtime_weight_window_t"""

    struct_size: U32
    _reserved0: U32
    managed_offset: Size
    managed_length: Size
    hot_offset: Size
    hot_length: Size
    prefetch_offset: Size
    prefetch_length: Size
    reserved: FourU64


@laid_out
class WSIntent(ctypes.Structure):
    """memx_runtime_ws_intent_t"""

    struct_size: U32
    flags: U32
    ptr: Address
    offset: Size
    length: Size
    prefetch_length: Size
    priority: U32
    _reserved0: U32


@laid_out
class WSTile(ctypes.Structure):
    """memx_runtime_ws_tile_t"""

    struct_size: U32
    flags: U32
    ptr: Address
    rows: Size
    cols: Size
    elem_size: Size
    col_start: Size
    col_count: Size
    prefetch_cols: Size
    retire_col_start: Size
    retire_col_count: Size


@laid_out
class CapsuleStats(ctypes.Structure):
    """memx_runtime_capsule_stats_t"""

    ent_count: U64
    spill_bytes: U64
    page_bytes: U64
    ledger_bytes: U64
    materialize_pages: U64
    materialize_bytes: U64
    attached: Int
    materialize_spans: U64
    materialize_batch_pages: U64
    dense: Int
    export_clone: Int


@laid_out
class Stats(ctypes.Structure):
    """memx_runtime_stats_t"""

    compressions: U64
    faults: U64
    bytes_saved: U64
    dedup_hits: U64
    dedup_bytes_saved: U64
    prefetch_count: U64
    prefetch_hits: U64
    virtual_bytes: U64
    pool_used_bytes: U64
    total_pages: U64
    compressed_pages: U64
    resident_pages: U64
    pool_capacity_bytes: U64
    pool_cursor_bytes: U64
    pool_headroom_bytes: U64
    free_pages: U64
    pool_reclaim_bytes: U64
    pool_reclaim_events: U64
    tensor_codec_pages: U64
    tensor_codec_bytes_saved: U64
    tensor_split_pages: U64
    tensor_split_bytes_saved: U64
    tensor_bitplane_pages: U64
    tensor_bitplane_bytes_saved: U64
    tensor_sparse_pages: U64
    tensor_sparse_bytes_saved: U64
    weight_compressed_pages: U64
    weight_bytes_saved: U64
    kv_cache_compressed_pages: U64
    kv_cache_bytes_saved: U64
    hot_resident_pages: U64
    hot_resident_bytes: U64
    no_compress_resident_pages: U64
    no_compress_resident_bytes: U64
    pool_pressure_percent: U32
    _reserved0: U32
    running: Int
    tensor_delta_split_pages: U64
    tensor_delta_split_bytes_saved: U64
    tensor_exp_pack_pages: U64
    tensor_exp_pack_bytes_saved: U64


@laid_out
class Pressure(ctypes.Structure):
    """memx_runtime_pressure_t"""

    virtual_capacity_bytes: U64
    virtual_used_bytes: U64
    virtual_free_bytes: U64
    pool_capacity_bytes: U64
    pool_cursor_bytes: U64
    pool_used_bytes: U64
    pool_headroom_bytes: U64
    pool_free_extent_bytes: U64
    pool_largest_free_extent_bytes: U64
    pool_free_extent_count: U32
    pool_fragmentation_percent: U32
    free_pages: U64
    pool_pressure_percent: U32
    pool_near_full: U32


@laid_out
class AllocationInfo(ctypes.Structure):
    """memx_runtime_allocation_info_t"""

    size: Size
    page_count: U64
    compressed_pages: U64
    compressed_bytes: U64
    tensor_role: U32
    tensor_dtype: U32
    tensor_layout: U32
    tensor_flags: U32
    primary_codec: U32
    _reserved0: U32
    tensor_codec_pages: U64
    managed: Int
