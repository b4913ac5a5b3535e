"""Lets PyTorch's CPU kernels stand in for a card, over the fake driver.

Only the functions of memx._cuda.pytorch are replaced. A "device" tensor is a CPU mirror of the
fake's memory. It is read from there, on the caller's stream, at each acquisition, and is all NaNs
while it is not acquired. So a weight that is stale, late or used after release spoils the result.
"""

import collections
import ctypes
import os

import numpy as np
import torch

from memx._cuda import feed, pytorch
from memx._native import gpu

_download = gpu.checked(
    "memx_gpu_download_async", ctypes.c_int, *[ctypes.c_uint64] * 3, ctypes.c_void_p
)


class MirroredGpu:
    def __init__(self, monkeypatch, card_bytes):
        # The fake driver comes with it.
        self.fake = ctypes.CDLL(os.environ["MEMX_TEST_FAKE_KERNEL"])
        self.fake.fake_cuda_take_violations.restype = ctypes.c_char_p
        self.fake.fake_cuda_reset(1, ctypes.c_uint64(card_bytes), ctypes.c_uint64(64 << 10))
        self.acquisitions = 0
        self.held = collections.defaultdict(list)
        self._holds = collections.Counter()
        self._mirrors = {}

        monkeypatch.setattr(pytorch, "open_device", lambda _: (0, torch.device("cpu")))
        monkeypatch.setattr(pytorch, "current_stream", lambda _: 0)
        monkeypatch.setattr(pytorch, "storage_at", self._storage_at)
        monkeypatch.setattr(pytorch, "free_idle_segments", lambda: None)
        self._watch(monkeypatch, feed.Feed)

    def _storage_at(self, address, size, _device):
        assert self._holds[address, size], "a pointer is wrapped while it may be unmapped"
        return torch.from_numpy(self._mirrors[address, size]).untyped_storage()

    def _watch(self, monkeypatch, feed_class):
        bind, release = feed_class.__init__, feed_class._release

        def watched_bind(feed, sources, *others):
            bind(feed, sources, *others)
            feed.sizes = [source.size for source in sources]

        def mirror(feed, first, count, stream, addresses):
            self.acquisitions += 1
            given = (ctypes.c_uint64 * count).from_address(addresses)
            places = list(zip(given, feed.sizes[first : first + count], strict=True))
            self.held[id(feed), first, count].append(places)
            for address, size in places:
                copy = self._mirrors.setdefault((address, size), np.empty(size, np.uint8))
                _download(0, copy.ctypes.data, address, size, stream)
                self._holds[address, size] += 1

        def watched(acquire):
            def call(*arguments):
                acquire(*arguments)
                mirror(*arguments[:5])

            return call

        def watched_release(feed, first, count, stream):
            for place in self.held[id(feed), first, count].pop():
                self._holds[place] -= 1
                if not self._holds[place]:
                    self._mirrors[place].fill(0xFF)
            release(feed, first, count, stream)

        monkeypatch.setattr(feed_class, "__init__", watched_bind)
        for name in ("_acquire", "_acquire_slices"):
            monkeypatch.setattr(feed_class, name, watched(getattr(feed_class, name)))
        monkeypatch.setattr(feed_class, "_release", watched_release)

    def used_bytes(self):
        return self.fake.fake_cuda_used_bytes(0)

    def check(self):
        assert not any(self.held.values()), "something was acquired and never released"
        assert not self.fake.fake_cuda_take_violations()
