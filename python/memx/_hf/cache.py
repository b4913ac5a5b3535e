"""A transformers KV cache in managed memory."""

from __future__ import annotations

import functools
from typing import Any

from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from memx._hf import cache_file
from memx._hf.cache_layers import FullLayer, SlidingLayer, Store
from memx._native.library import StrPath


class KVCache(DynamicCache):
    """A DynamicCache whose keys and values count against memx's budget. Not thread-safe.

    An idle cache is compressed, and spilled when the budget needs the room; memx.sleep() does
    that at once. `config` tells which layers have a sliding window.
    """

    __module__ = "memx"

    def __init__(self, config: PreTrainedConfig | None = None) -> None:
        super().__init__(config=config)
        self._facts = None if config is None else cache_file.facts_of(config)
        store = Store()
        if self.layer_class_to_replicate is not None:
            make_layer: Any = functools.partial(FullLayer, store)
            self.layer_class_to_replicate = make_layer
        for index, layer in enumerate(self.layers):
            if type(layer) is DynamicLayer:
                self.layers[index] = FullLayer(store)
            elif type(layer) is DynamicSlidingWindowLayer:
                self.layers[index] = SlidingLayer(store, sliding_window=layer.sliding_window)

    def save(self, path: StrPath) -> None:
        """Writes a capsule, which replaces any file at `path` only once it is whole."""
        cache_file.save(path, self.layers, self._facts)

    @classmethod
    def load(cls, path: StrPath, config: PreTrainedConfig) -> KVCache:
        """The cache that save() wrote. Its states are read when they are first used.

        Raises Error with EINVAL if it was saved for a model with another config.
        """
        cache = cls(config)
        cache_file.load(path, cache.layers, cache_file.facts_of(config))
        return cache
