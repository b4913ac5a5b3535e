"""How much memory some allocations take, and how much data a machine would hold at that rate."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from memx._native.constants import PAGE_BYTES, codec_name, role_name
from memx._native.structs import AllocationInfo, Stats

__all__ = ["capacity_ledger", "capacity_projection"]

Report = dict[str, Any]

_SUMMED = (
    "logical_bytes",
    "compressed_pages",
    "compressed_bytes",
    "resident_pages",
    "resident_bytes",
    "tensor_codec_pages",
)
_FROM_STATS = (
    "dedup_hits",
    "dedup_bytes_saved",
    "hot_resident_pages",
    "hot_resident_bytes",
    "no_compress_resident_pages",
    "no_compress_resident_bytes",
)


class Described(Protocol):
    def info(self) -> AllocationInfo: ...


def _ratio(logical: int, stored: int) -> float:
    return logical / stored if stored else 0.0


def _with_storage(counts: Report) -> Report:
    stored = counts["compressed_bytes"] + counts["resident_bytes"]
    return counts | {
        "stored_bytes_before_dedup": stored,
        "effective_ratio_before_dedup": _ratio(counts["logical_bytes"], stored),
    }


def _item(allocation: Described) -> Report:
    info = allocation.info()
    plain_pages = info.page_count - info.compressed_pages
    return _with_storage(
        {
            "name": getattr(allocation, "name", ""),
            "role": info.tensor_role,
            "role_name": role_name(info.tensor_role),
            "primary_codec": info.primary_codec,
            "codec_name": codec_name(info.primary_codec),
            "dtype": info.tensor_dtype,
            "layout": info.tensor_layout,
            "flags": info.tensor_flags,
            "logical_bytes": info.size,
            "page_count": info.page_count,
            "resident_pages": plain_pages,
            "resident_bytes": plain_pages * PAGE_BYTES,
            "compressed_pages": info.compressed_pages,
            "compressed_bytes": info.compressed_bytes,
            "tensor_codec_pages": info.tensor_codec_pages,
        }
    )


def _totals(items: list[Report]) -> Report:
    return {key: sum(item[key] for item in items) for key in _SUMMED}


def _totals_by(key: str, items: list[Report]) -> dict[str, Report]:
    groups: dict[str, list[Report]] = {}
    for item in items:
        groups.setdefault(item[key], []).append(item)
    return {name: _totals(group) | {"allocations": len(group)} for name, group in groups.items()}


def capacity_ledger(allocations: Iterable[Described], runtime_stats: Stats | None = None) -> Report:
    """Each allocation's pages and bytes, with totals by role, by codec and for all.

    With `runtime_stats`, the physical estimate uses the size of the process's whole pool. That
    allows for deduplication, but is only fair if `allocations` are all that use the pool.
    """
    items = [_item(allocation) for allocation in allocations]
    totals = _with_storage(_totals(items))
    if runtime_stats is None:
        runtime_stats = Stats(pool_used_bytes=totals["compressed_bytes"])
    physical = runtime_stats.pool_used_bytes + totals["resident_bytes"]
    return {
        **totals,
        **{key: getattr(runtime_stats, key) for key in ("pool_used_bytes", *_FROM_STATS)},
        "physical_estimate_bytes": physical,
        "effective_ratio_physical_est": _ratio(totals["logical_bytes"], physical),
        "by_role": _totals_by("role_name", items),
        "by_codec": _totals_by("codec_name", items),
        "items": items,
    }


def capacity_projection(
    ledger: Mapping[str, Any], physical_memory_bytes: int, usable_fraction: float = 0.8
) -> Report:
    """How much data like the ledger's would fit in that share of a machine's memory."""
    key = "effective_ratio_physical_est"
    ratio = ledger.get(key, 0.0)
    usable = int(usable_fraction * physical_memory_bytes)
    fits = int(ratio * usable)
    return {
        key: ratio,
        "physical_memory_bytes": physical_memory_bytes,
        "usable_fraction": usable_fraction,
        "usable_physical_bytes": usable,
        "projected_logical_bytes": fits,
        "projected_logical_gb": fits / 2**30,
        **{f"meets_{times}x": fits >= times * physical_memory_bytes for times in (2, 4)},
    }
