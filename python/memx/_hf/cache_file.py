"""A conversation as a capsule. docs/python.md describes the format."""

from __future__ import annotations

import errno
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from memx._hf.cache_layers import FullLayer, ManagedLayer, SlidingLayer
from memx._memory import multiply
from memx._memory.files import Checkpoint
from memx._memory.owners import Entry
from memx._memory.writer import writing_capsule
from memx._native.library import Error, StrPath
from memx._torch import tensors

_FORMAT = 1
_DESCRIPTION = "kv_cache.json"
# What the states depend on, of what a config says.
_FACTS = (
    "model_type",
    "num_hidden_layers",
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "kv_lora_rank",
    "rope_parameters",
)
_DTYPES = {name: each for name, each in vars(torch).items() if isinstance(each, torch.dtype)}
_KINDS: dict[type, str] = {FullLayer: "full", SlidingLayer: "sliding"}


@functools.lru_cache(maxsize=16)
def _shared(text: str) -> str:
    return text


def facts_of(config: Any) -> str:
    """As JSON, in one copy for all caches of a model."""
    text_config = config.get_text_config(decoder=True)
    facts = {name: getattr(text_config, name, None) for name in _FACTS}
    facts["dtype"] = config.dtype and str(config.dtype).removeprefix("torch.")
    return _shared(json.dumps(facts, sort_keys=True, default=str))


def _kind_of(layer: object) -> str:
    kind = _KINDS.get(type(layer), type(layer).__name__)
    window = getattr(layer, "sliding_window", None)
    return kind if window is None else f"{kind} {window}"


def _describe(value: Any, name: str, add: Callable[[str, Tensor], None]) -> Any:
    """As JSON in which an object says what it stands for. Tensors are added under `name`."""
    if isinstance(value, Tensor):
        add(name, value)
        return {"tensor": name}
    if isinstance(value, torch.dtype | torch.device):
        return {type(value).__name__: str(value).removeprefix("torch.")}
    if isinstance(value, list):
        return [_describe(each, f"{name}.{place}", add) for place, each in enumerate(value)]
    if isinstance(value, dict) and all(isinstance(key, str | int) for key in value):
        return {"items": [[key, _describe(value[key], f"{name}.{key}", add)] for key in value]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise Error(errno.ENOTSUP, f"{name} is a {type(value).__name__}, which memx cannot save")


def _restore(value: Any, stored: dict[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_restore(each, stored) for each in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return stored[value["tensor"]]
    if "items" in value:
        return {key: _restore(each, stored) for key, each in value["items"]}
    return torch.device(value["device"]) if "device" in value else _DTYPES[value["dtype"]]


def _state_of(layer: Any) -> dict[str, Any]:
    if not isinstance(layer, ManagedLayer):
        return dict(vars(layer))
    state = {"tokens": getattr(layer, "cumulative_length", None)}
    state["records_past"] = getattr(layer, "record_past", False)
    has_states = layer.keys is not None and layer.keys.numel() > 0
    return state | ({"keys": layer.keys, "values": layer.values} if has_states else {})


def save(path: StrPath, layers: Sequence[Any], facts: str | None) -> None:
    with writing_capsule(path) as write:

        def add(name: str, tensor: Tensor) -> None:
            if not (dtype := tensors.stored_name_of(tensor.dtype)):
                raise Error(errno.ENOTSUP, f"{name} is {tensor.dtype}, which memx cannot save")
            dense = tensor.detach().cpu().contiguous()
            write(Entry(name, dtype, tuple(dense.shape), dense.data_ptr(), dense.nbytes))

        described = [
            {"kind": _kind_of(layer), "state": _describe(_state_of(layer), f"layers.{place}", add)}
            for place, layer in enumerate(layers)
        ]
        description = {
            "format": _FORMAT,
            "config": json.loads(facts or "null"),
            "layers": described,
        }
        add(_DESCRIPTION, torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8))


class _Saved:
    """An open file. Only its description has been read."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        file = Checkpoint(path, writable=True)
        self._stored = {entry.name: tensors.tensor_of(file, entry) for entry in file.entries}
        if (stored := self._stored.pop(_DESCRIPTION, None)) is None:
            raise Error(errno.EINVAL, f"{path}: is not a file that KVCache.save() has written")
        text = torch.empty(stored.nbytes, dtype=torch.uint8, device="cpu")
        multiply.copy(stored.data_ptr(), stored.nbytes, text.data_ptr())
        self._description = json.loads(text.numpy().tobytes())
        if (version := self._description["format"]) != _FORMAT:
            raise Error(
                errno.EINVAL, f"{path}: has format {version} of a saved cache; upgrade memx"
            )

    def _refuse(self, what: str, saved: object, given: object) -> Error:
        return Error(
            errno.EINVAL,
            f"{self._path}: was saved for another model: {what} is {saved} there, and {given} in "
            "this config",
        )

    def fill(self, layers: Sequence[Any], facts: str) -> None:
        ours, saved = json.loads(facts), self._description["layers"]
        for name, value in (self._description["config"] or {}).items():
            # A model that was not loaded from a checkpoint has no dtype in its config.
            if ours.get(name) != value and (name != "dtype" or (value and ours[name])):
                raise self._refuse(name, value, ours.get(name))
        if saved and len(saved) != len(layers):
            raise self._refuse("the number of layers", len(saved), len(layers))
        for place, (layer, theirs) in enumerate(zip(layers, saved, strict=False)):
            if _kind_of(layer) != theirs["kind"]:
                raise self._refuse(f"layer {place}", theirs["kind"], _kind_of(layer))
            state = _restore(theirs["state"], self._stored)
            if not isinstance(layer, ManagedLayer):
                self._fill_other(layer, state)
            elif "keys" in state:
                if self._description["config"] is None and not ours["kv_lora_rank"]:
                    self._check_heads(state["keys"], ours)
                layer.lodge(state["keys"], state["values"])
                if state["tokens"] is not None:
                    vars(layer)["cumulative_length"] = state["tokens"]
                    vars(layer)["record_past"] = state["records_past"]

    def _check_heads(self, keys: Tensor, facts: dict[str, Any]) -> None:
        """For a cache that was made without a config, and holds heads and not their latents."""
        heads = facts["num_key_value_heads"] or facts["num_attention_heads"]
        width = facts["head_dim"] or facts["hidden_size"] // facts["num_attention_heads"]
        if (found := (keys.shape[1], keys.shape[-1])) != (heads, width):
            raise self._refuse("the number and width of the heads", found, (heads, width))

    def _fill_other(self, layer: Any, state: dict[str, Any]) -> None:
        methods = {name for name in state if callable(getattr(layer, name, None))}
        if unknown := sorted((vars(layer).keys() - state.keys()) | methods):
            raise Error(
                errno.EINVAL,
                f"{self._path}: was saved with a version of transformers whose "
                f"{type(layer).__name__} differs in {unknown[0]}; load it with that version",
            )
        for name, value in state.items():
            # It may be a defaultdict.
            if isinstance(known := vars(layer).get(name), dict) and isinstance(value, dict):
                known.update(value)
            else:
                vars(layer)[name] = value


def load(path: StrPath, layers: Sequence[Any], facts: str) -> None:
    """Takes the empty layers that a config with these facts gives."""
    try:
        _Saved(path).fill(layers, facts)
    except (KeyError, TypeError, ValueError) as error:
        raise Error(errno.EINVAL, f"{path}: its {_DESCRIPTION} is not valid: {error!r}") from error
