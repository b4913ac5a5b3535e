"""Drives every method of an existing ctypes client of memx_runtime.h, unmodified.

Usage: outside_client_test.py LIBRARY HEADER. The client is the file that $MEMX_OUTSIDE_CLIENT
names, or else shared/interfaces/memx_runtime.py beside the repository.
"""

import ctypes
import errno
import importlib.util
import os
import random
import re
import sys
import tempfile
import unittest
from pathlib import Path

SKIP = 77
PAGE = 16384
LIBRARY, HEADER = sys.argv[1:3]


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(SKIP)


def load_client():
    beside = Path(__file__).resolve().parents[4] / "shared/interfaces/memx_runtime.py"
    named = os.environ.get("MEMX_OUTSIDE_CLIENT")
    if not named and not beside.exists():
        skip("the client is not part of memx; set MEMX_OUTSIDE_CLIENT to its memx_runtime.py")
    if os.environ.get("MEMX_TEST_SANITIZERS", "none") != "none":
        skip("Python cannot load a library that was built with a sanitizer")
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("memx_runtime", named or beside)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


client = load_client()


def contents(pages):
    runs = random.Random(pages).randbytes(pages * PAGE // 32)
    return b"".join(bytes([value]) * 32 for value in runs)


class OutsideClient(unittest.TestCase):
    def setUp(self):
        self.runtime = client.Runtime(LIBRARY)
        self.context = self.runtime.create_context("outside")
        self.data = contents(8)
        folder = tempfile.TemporaryDirectory(dir="/var/tmp")
        self.addCleanup(folder.cleanup)
        self.folder = folder.name

    def tearDown(self):
        self.runtime.shutdown()
        self.context.destroy()

    def tensor(self, role=client.MEMX_TENSOR_ROLE_WEIGHT):
        desc = client.tensor_desc(role, client.MEMX_TENSOR_DTYPE_BF16, 1, 0, shape=(8, PAGE // 2))
        made = self.context.malloc_tensor(len(self.data), desc)
        ctypes.memmove(made.buffer(), self.data, len(self.data))
        return made

    def hot_pages(self):
        return self.context.stats().hot_bytes_in_use // PAGE

    def test_the_header_has_the_clients_constants_fields_and_functions(self):
        text = re.sub(r"/\*.*?\*/", "", Path(HEADER).read_text(), flags=re.DOTALL)
        for name, value in vars(client).items():
            if name.startswith("MEMX_"):
                form = rf"\b{name} (?:= )?(\(1u << )?(0x\w+|\d+)"
                shifted, number = re.search(form, text).groups()
                self.assertEqual(1 << int(number) if shifted else int(number, 0), value, name)
        structs = {
            name: re.findall(r"(\w+)(?:\[\d\])?;", body)
            for body, name in re.findall(r"struct \{(.*?)\} memx_runtime_(\w+)_t;", text, re.DOTALL)
        }
        self.assertEqual(len(structs), 10)
        theirs = {name.lower(): value for name, value in vars(client).items()}
        theirs["capsulestats"] = self.runtime.capsule_stats()
        for name, fields in structs.items():
            self.assertEqual(fields, [f[0] for f in theirs[name.replace("_", "")]._fields_])
        functions = set(re.findall(r"\b(memx_runtime_\w+)\(", text))
        self.assertEqual(len([name for name in functions if hasattr(self.runtime.lib, name)]), 69)

    def test_quota(self):
        self.context.set_quota(100)
        block = self.context.malloc(100)
        with self.assertRaises(MemoryError):
            self.context.malloc(1)
        with self.assertRaises(OSError) as refusal:
            self.context.destroy()
        self.assertEqual(refusal.exception.errno, errno.EBUSY)
        block.free()
        self.assertEqual(self.context.stats().allocation_failures_quota, 1)

    def test_compression(self):
        weight = self.tensor()
        self.assertEqual(self.context.force_compress_range(weight, 0, PAGE), 1)
        self.assertEqual(self.context.seal_range(weight), 8)
        self.context.prefetch_range(weight, 0, 2 * PAGE)
        self.context.mark_access_range(weight, 0, 2 * PAGE)
        self.assertEqual(self.runtime.stats().prefetch_hits, 2)
        self.context.seal_range_async(weight)
        self.assertEqual(self.context.seal_flush(), 0)
        self.assertEqual(weight.info(0, PAGE).compressed_pages, 1)
        self.context.update_tensor_flags(weight, client.MEMX_TENSOR_FLAG_HOT)
        self.runtime.recompress_begin(9)
        self.assertEqual(self.context.recompress_range(weight), 8)
        self.runtime.recompress_end()
        self.context.purge(weight)
        self.assertEqual(self.runtime.reclaim(), 0)
        self.runtime.compact()
        self.runtime.trim()
        ledger = client.capacity_ledger([weight], self.runtime.stats())
        self.assertTrue(client.capacity_projection(ledger, 1 << 30)["meets_2x"])
        self.runtime.test_set_pool_cursor(self.runtime.pressure().pool_capacity_bytes)
        self.assertEqual(self.runtime.pressure().pool_near_full, 1)
        self.assertEqual(bytes(weight.buffer()), self.data)

    def test_windows(self):
        cache, weight = self.tensor(client.MEMX_TENSOR_ROLE_KV_CACHE), self.tensor()
        self.context.advance_kv_window(cache, PAGE, written_tokens=5, hot_tokens=2)
        self.context.update_weight_window(weight, client.weight_window(hot=(0, PAGE)))
        self.assertEqual(self.hot_pages(), 3)
        self.context.update_tensor_flags_range(weight, 0, PAGE, 0)
        self.assertEqual(self.hot_pages(), 2)

    def test_working_sets(self):
        first, second = self.tensor(), self.tensor()
        self.context.begin_epoch(client.MEMX_EPOCH_INFER, 4 * PAGE)
        self.context.apply_ws([client.ws_intent(first.ptr, 0, 3 * PAGE)])
        self.context.ws_advance(second, 0, 2 * PAGE)
        self.assertEqual(self.hot_pages(), 2)
        self.context.ws_close(second)
        self.context.ws_tile(first, 4, PAGE, 2, 0, 16)
        self.assertEqual(self.hot_pages(), 4)
        self.context.end_epoch(seal_tracked=1)
        self.assertEqual(self.hot_pages(), 0)

    def test_materialize_and_archive(self):
        path = os.path.join(self.folder, "archive")
        self.assertEqual(self.context.export_archive(self.tensor(), path), os.path.getsize(path))
        copy = self.context.import_archive(path)
        out = ctypes.create_string_buffer(len(self.data))
        self.context.materialize_prefetch_range(copy, 0, copy.size)
        self.context.materialize_range(copy, 0, copy.size, ctypes.addressof(out), len(out))
        self.assertEqual(out.raw, self.data)
        self.context.materialize_tile(copy, 8, PAGE, 1, 5, 1, ctypes.addressof(out), 8)
        self.assertEqual(out.raw[:8], self.data[5::PAGE])
        self.assertEqual(copy.info().compressed_pages, 8)

    def test_capsule(self):
        self.tensor()
        self.assertGreater(self.runtime.capsule_export(self.folder), 0)
        self.runtime.capsule_detach()
        self.runtime.capsule_attach(self.folder)
        out = bytearray(2 * PAGE)
        self.runtime.capsule_materialize_v([3, 2], out)
        self.assertEqual(out[PAGE:] + out[:PAGE], self.data[2 * PAGE : 4 * PAGE])
        self.runtime.capsule_materialize(self.runtime.capsule_pidx_at(6), out)
        self.runtime.capsule_materialize_rank(7, memoryview(out)[PAGE:])
        self.assertEqual(out, self.data[6 * PAGE :])
        self.assertEqual(self.runtime.capsule_stats().materialize_pages, 4)

    @unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is not installed")
    def test_torch_tensor(self):
        weight = self.tensor()
        self.context.seal_range(weight)
        view = weight.torch_tensor(importlib.import_module("torch").uint8, (8, PAGE))
        self.assertEqual(int(view.sum()), sum(self.data))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
