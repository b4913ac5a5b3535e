"""Hugging Face models. transformers does the loading, from tensors that are already in memx."""

from __future__ import annotations

import collections
import contextlib
import errno
import json
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memx import _files
from memx._library import Error, require
from memx._loading import load_file
from memx._memory import ROLE_WEIGHT, Heap, StrPath

if TYPE_CHECKING:
    import torch
    import transformers

_HUB_OPTIONS = ("revision", "token", "cache_dir", "force_download", "local_files_only")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_CONFIG = "config.json"
_GENERATION_CONFIG = "generation_config.json"
_SEQUENTIAL_LOADING = "HF_DEACTIVATE_ASYNC_LOAD"

_loading = threading.RLock()


def _fetch(source: StrPath, subfolder: str, patterns: list[str], hub: dict[str, Any]) -> Path:
    """A local path as it is, or a hub model's folder with the files that match."""
    path, name = Path(source), os.fspath(source)
    if path.exists():
        return path / subfolder
    if not _HUB_NAME.fullmatch(name) or path.suffix in (".safetensors", ".memx", ".json"):
        raise Error(errno.ENOENT, f"{name}: is neither a file, a folder nor a hub name")
    from huggingface_hub import snapshot_download

    patterns = [os.path.join(subfolder, pattern) for pattern in patterns]
    return Path(snapshot_download(name, allow_patterns=patterns, **hub), subfolder)


def _fetch_checkpoint(
    source: StrPath, subfolder: str, variant: str | None, extras: list[str], hub: dict[str, Any]
) -> Path:
    single, index = _files.names_for(variant)
    path = _fetch(source, subfolder, [single, index, *extras], hub)
    if not os.path.exists(source) and not (path / single).exists() and (path / index).exists():
        # The snapshot's folder is named after its commit, which the shards must be from too.
        commit = path.parents[len(Path(subfolder).parts) - 1].name if subfolder else path.name
        _fetch(source, subfolder, _files.shard_names(path / index), hub | {"revision": commit})
    return path


def _model_class(chosen: Any, config: Any, trust_remote_code: bool) -> Any:
    import torch
    import transformers

    if chosen is None:
        architecture = (config.architectures or [""])[0]
        remote = getattr(config, "auto_map", {}) if trust_remote_code else {}
        autos = [auto for auto, code in remote.items() if str(code).endswith(f".{architecture}")]
        chosen = getattr(transformers, autos[0] if autos else architecture, None)
    if chosen is None:
        raise Error(
            errno.EINVAL,
            f"{config.name_or_path}: transformers has no class for the architectures "
            f"{config.architectures}; pass model_class=, such as transformers.AutoModelForCausalLM",
        )
    if issubclass(chosen, transformers.PreTrainedModel):
        return chosen
    # An Auto class. Only by building a model does it say which class it stands for.
    with torch.device("meta"):
        return type(chosen.from_config(config, trust_remote_code=trust_remote_code))


def _read_config(
    folder: Path, trust_remote_code: bool, options: dict[str, Any]
) -> tuple[transformers.PreTrainedConfig, dict[str, Any]]:
    """The config with the options that override it, and the options that are left."""
    from transformers import AutoConfig

    if not (folder / _CONFIG).exists():
        raise Error(
            errno.ENOENT,
            f"{folder}: has no {_CONFIG}. Put the model's beside its weights, "
            "or pass config= with its folder or hub name",
        )
    config, others = AutoConfig.from_pretrained(
        folder, return_unused_kwargs=True, trust_remote_code=trust_remote_code, **options
    )
    return config, {key: value for key, value in others.items() if key in options}


def _generation_config(folder: Path) -> transformers.GenerationConfig | None:
    from transformers import GenerationConfig

    if (folder / _GENERATION_CONFIG).exists():
        return GenerationConfig.from_pretrained(folder)
    # Older models keep these settings in config.json, from which their config class drops them.
    if (folder / _CONFIG).exists():
        return GenerationConfig.from_model_config(json.loads((folder / _CONFIG).read_bytes()))
    return None


def _stored_dtype(tensors: dict[str, torch.Tensor]) -> torch.dtype | str:
    """The dtype of most of the weights, among those that a model can be built in."""
    counts: collections.Counter[torch.dtype] = collections.Counter()
    for tensor in tensors.values():
        if tensor.is_floating_point() and tensor.itemsize > 1:
            counts[tensor.dtype] += tensor.numel()
    return counts.most_common(1)[0][0] if counts else "auto"


@contextlib.contextmanager
def _managing_new_parameters(name: str) -> Iterator[None]:
    """Moves weights that transformers casts, fuses or creates into memx, as each one is made."""
    import torch

    from memx import _tensors

    heap = None
    thread = threading.current_thread()

    def on_parameter(_module: object, _name: str, parameter: torch.nn.Parameter) -> None:
        nonlocal heap
        if threading.current_thread() is thread and _tensors.is_worth_moving(parameter):
            heap = heap or Heap(name, ROLE_WEIGHT)
            _tensors.move(heap, [parameter])

    with (
        _loading,
        torch.nn.modules.module.register_module_parameter_registration_hook(on_parameter),
    ):
        # Its loading threads would otherwise run ahead, and cast the whole model into RAM.
        before = os.environ.get(_SEQUENTIAL_LOADING)
        os.environ[_SEQUENTIAL_LOADING] = "1"
        try:
            yield
        finally:
            if before is None:
                del os.environ[_SEQUENTIAL_LOADING]
            else:
                os.environ[_SEQUENTIAL_LOADING] = before


def from_pretrained(
    name_or_path: StrPath,
    *,
    budget: int | str | None = None,
    writable: bool = True,
    model_class: type | None = None,
    config: transformers.PreTrainedConfig | StrPath | None = None,
    **options: Any,
) -> Any:
    """An ordinary transformers model, in its stored dtype, whose weights memx pages.

    `name_or_path` is a hub name, a folder, a capsule or a safetensors file. `config` is a config,
    or the folder or hub name of one; by default it is the config.json beside the weights.
    `model_class` is a model class or an Auto class; by default the config names it. `budget` and
    `writable` are as for load_file(), and other options as for transformers' from_pretrained().
    """
    for package in ("torch", "transformers"):
        require(package, "memx.from_pretrained()")
    import transformers

    name = os.fspath(name_or_path)
    hub = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}
    subfolder, variant = options.pop("subfolder", None) or "", options.pop("variant", None)
    trust_remote_code = bool(options.pop("trust_remote_code", False))
    dtype = options.pop("dtype", options.pop("torch_dtype", None))
    extras = [_CONFIG, _GENERATION_CONFIG] + ["*.py"] * trust_remote_code

    path = _fetch_checkpoint(name, subfolder, variant, extras, hub)
    tensors = load_file(_files.entry_point(path, variant), budget=budget, writable=writable)

    home = _fetch(config, "", extras, hub) if isinstance(config, str | os.PathLike) else path
    folder = home if home.is_dir() else home.parent
    if not isinstance(config, transformers.PreTrainedConfig):
        config, options = _read_config(folder, trust_remote_code, options)

    chosen = _model_class(model_class, config, trust_remote_code)
    if chosen.config_class is config.sub_configs.get("text_config", False):
        config = config.get_text_config()
    if chosen.can_generate() and "generation_config" not in options:
        options["generation_config"] = _generation_config(folder)
    with _managing_new_parameters(name):
        result = chosen.from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            dtype=_stored_dtype(tensors) if dtype in (None, "auto") else dtype,
            **options,
        )
    model = result[0] if isinstance(result, tuple) else result
    model.name_or_path = model.config.name_or_path = name
    return result
