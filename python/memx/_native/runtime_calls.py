"""The memx_runtime_* functions of a library, by their names without that prefix."""

import ctypes
import errno
from ctypes import c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from memx._native.library import LIBRARY, Error, Library
from memx._native.structs import Struct

# A result, a colon and the arguments, with a letter for each type.
_TYPES = {"v": None, "i": c_int, "p": c_void_p, "z": c_size_t, "u": c_uint32, "U": c_uint64}
_PROTOTYPES = {
    "capsule_attach": "i:p",
    "capsule_detach": "i:",
    "capsule_export": "i:pp",
    "capsule_materialize": "i:upz",
    "capsule_materialize_rank": "i:Upz",
    "capsule_materialize_v": "i:pupz",
    "capsule_pidx_at": "i:Up",
    "capsule_stats": "i:p",
    "compact": "i:p",
    "context_apply_ws": "i:ppz",
    "context_begin_epoch": "i:puU",
    "context_create": "i:pp",
    "context_destroy": "i:p",
    "context_end_epoch": "i:pi",
    "context_export_archive": "i:pppp",
    "context_force_compress_range": "i:ppzzp",
    "context_free": "v:pp",
    "context_get_stats": "i:pp",
    "context_import_archive": "i:ppppp",
    "context_malloc": "p:pz",
    "context_malloc_tensor": "p:pzp",
    "context_mark_access_range": "i:ppzz",
    "context_materialize_prefetch_range": "i:ppzzu",
    "context_materialize_range": "i:ppzzpzu",
    "context_materialize_tile": "i:pppzzu",
    "context_prefetch_range": "i:ppzz",
    "context_purge": "i:pp",
    "context_recompress_range": "i:ppzzp",
    "context_seal_range": "i:ppzzp",
    "context_seal_range_async": "i:ppzz",
    "context_set_quota": "i:pU",
    "context_update_kv_cache_window": "i:ppp",
    "context_update_tensor_flags": "i:ppu",
    "context_update_tensor_flags_range": "i:ppzzu",
    "context_update_weight_window": "i:ppp",
    "context_ws_advance": "i:ppzzzu",
    "context_ws_close": "i:ppu",
    "context_ws_tile": "i:pp",
    "get_allocation_info": "i:pp",
    "get_allocation_info_range": "i:pzzp",
    "get_pressure": "i:p",
    "get_stats": "i:p",
    "owns_pointer": "i:p",
    "reclaim": "i:p",
    "recompress_begin": "i:u",
    "recompress_end": "i:p",
    "seal_flush": "i:p",
    "shutdown": "v:",
    "test_set_pool_cursor": "i:z",
    "trim": "i:up",
}


def exact(kind: Any, value: Any) -> int:
    """`value` as an integer that the C type can hold. ctypes itself would wrap it around."""
    number = int(value)
    if kind(number).value != number:
        raise Error(errno.EINVAL, f"{number} is negative or too large")
    return number


class Calls:
    """Thread-safe."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._functions: dict[str, Any] = {}
        for name, prototype in _PROTOTYPES.items():
            result, *arguments = (_TYPES[letter] for letter in prototype.replace(":", ""))
            self._functions[name] = library.function(f"memx_runtime_{name}", result, *arguments)
            # For programs that call through Runtime.lib.
            setattr(library.cdll, f"memx_runtime_{name}", self._functions[name])

    def unchecked(self, name: str, *arguments: Any) -> Any:
        function = self._functions[name]
        pairs = zip(function.argtypes, arguments, strict=True)
        return function(*(arg if kind is c_void_p else exact(kind, arg) for kind, arg in pairs))

    def do(self, name: str, *arguments: Any) -> None:
        if code := self.unchecked(name, *arguments):
            raise Error(code, self.library.last_error())

    def count(self, name: str, *arguments: Any) -> int:
        """For a function whose last argument receives a number of pages or bytes."""
        number = c_uint64()
        self.do(name, *arguments, ctypes.byref(number))
        return number.value

    def read(self, kind: type[Struct], name: str, *arguments: Any) -> Struct:
        """For a function whose last argument receives a struct."""
        struct = kind()
        self.do(name, *arguments, ctypes.byref(struct))
        return struct


CALLS = Calls(LIBRARY)
