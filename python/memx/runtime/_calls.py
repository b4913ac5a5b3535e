"""The memx_runtime_* functions of one library file. ctypes releases the GIL during each call."""

import ctypes
import errno
from ctypes import c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from memx._library import Error
from memx.runtime._structs import Struct

PAGE_BYTES = 16384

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
    """Functions are named without their prefix. Thread-safe."""

    def __init__(self, path: Path) -> None:
        self.lib = ctypes.CDLL(str(path))
        self.lib.memx_last_error.restype = ctypes.c_char_p
        self._functions = {name: getattr(self.lib, f"memx_runtime_{name}") for name in _PROTOTYPES}
        for name, function in self._functions.items():
            result, arguments = _PROTOTYPES[name].split(":")
            function.restype = _TYPES[result]
            function.argtypes = [_TYPES[letter] for letter in arguments]

    def last_error(self) -> str:
        message: bytes = self.lib.memx_last_error()
        return message.decode(errors="replace")

    def unchecked(self, name: str, *arguments: Any) -> Any:
        function = self._functions[name]
        pairs = zip(function.argtypes, arguments, strict=True)
        return function(*(arg if kind is c_void_p else exact(kind, arg) for kind, arg in pairs))

    def do(self, name: str, *arguments: Any) -> None:
        if code := self.unchecked(name, *arguments):
            raise Error(code, self.last_error())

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
