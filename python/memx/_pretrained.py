"""Hugging Face models. transformers does the loading, from tensors that are already in memx."""

from __future__ import annotations

import collections
import contextlib
import errno
import json
import os
import re
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memx._cuda_model import Target
from memx._files import Checkpoint, Unpacked
from memx._library import Error, require
from memx._loading import DTYPES, open_checkpoint, unusable
from memx._memory import Heap, StrPath
from memx.runtime import MEMX_TENSOR_ROLE_WEIGHT

if TYPE_CHECKING:
    import torch
    import transformers

_HUB_OPTIONS = ("revision", "token", "cache_dir", "force_download", "local_files_only")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_SUFFIXES = (".safetensors", ".memx", ".json", ".gguf")
_CONFIG = "config.json"
_GENERATION_CONFIG = "generation_config.json"
_LARGEST_TOKENIZER_FILE = 256 << 20
_SEQUENTIAL_LOADING = "HF_DEACTIVATE_ASYNC_LOAD"

_loading = threading.RLock()


def _unlock_in_child() -> None:
    global _loading
    _loading = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


def _fetch(source: StrPath, subfolder: str, patterns: list[str], hub: dict[str, Any]) -> Path:
    """A local path as it is, or a hub model's folder with the files that match."""
    path, name = Path(source), os.fspath(source)
    if path.exists():
        return path / subfolder if path.is_dir() else path
    if not _HUB_NAME.fullmatch(name) or path.suffix in _FILE_SUFFIXES:
        raise Error(errno.ENOENT, f"{name}: is neither a file, a folder nor a hub name")
    from huggingface_hub import snapshot_download

    patterns = [os.path.join(subfolder, pattern) for pattern in patterns]
    return Path(snapshot_download(name, allow_patterns=patterns, **hub), subfolder)


def _names_for(variant: str | None) -> tuple[str, str]:
    """The names that transformers gives a single file and an index of shards."""
    infix = f".{variant}" if variant else ""
    return f"model{infix}.safetensors", f"model.safetensors.index{infix}.json"


def _shards_to_fetch(index: Path) -> list[str]:
    try:
        return sorted({str(name) for name in json.loads(index.read_bytes())["weight_map"].values()})
    except (ValueError, KeyError, TypeError, AttributeError):
        # The library says what is wrong with it, when it opens the model.
        return []


def _fetch_checkpoint(
    source: StrPath, subfolder: str, variant: str | None, extras: list[str], hub: dict[str, Any]
) -> Path:
    single, index = _names_for(variant)
    path = _fetch(source, subfolder, [single, index, *extras], hub)
    if not os.path.exists(source) and not (path / single).exists() and (path / index).exists():
        # The snapshot's folder is named after its commit, which the shards must be from too.
        commit = path.parents[len(Path(subfolder).parts) - 1].name if subfolder else path.name
        if shards := _shards_to_fetch(path / index):
            _fetch(source, subfolder, shards, hub | {"revision": commit})
    if not variant or not path.is_dir():
        return path
    names = single, index, Path(single).with_suffix(".memx").name
    for name in names:
        if os.path.lexists(path / name):
            return path / name
    raise Error(errno.ENOENT, f"{path}: has no {' or '.join(names)}; check the variant")


def _fetch_config(source: StrPath, patterns: list[str], hub: dict[str, Any]) -> Path:
    """The folder whose config.json is meant."""
    path = _fetch(source, "", patterns, hub)
    if path.is_dir():
        return path
    if path.suffix == ".json" and path.name != _CONFIG:
        raise Error(
            errno.EINVAL,
            f"{path}: only a file named {_CONFIG} is read; "
            "pass config=transformers.AutoConfig.from_pretrained() of this one",
        )
    return path.parent


def _tensors_of(checkpoint: Checkpoint, component: str) -> dict[str, torch.Tensor]:
    """Those of one component of a pipeline, by the names that they have there; or all."""
    from memx._tensors import tensor_of

    if checkpoint.is_gguf():
        raise Error(
            errno.EINVAL,
            f"{checkpoint.path}: is a GGUF model, whose tensors transformers cannot use as they "
            "are; load the safetensors version, or take the tensors with memx.load_file()",
        )
    prefix = f"{Path(component)}/" if component else ""
    entries = [entry for entry in checkpoint.entries if entry.name.startswith(prefix)]
    if component and not entries:
        raise Error(errno.ENOENT, f"{checkpoint.path}: has no tensors in the subfolder {component}")
    for entry in entries:
        if entry.dtype not in DTYPES:
            raise unusable(checkpoint, entry, "which PyTorch does not have")
    return {entry.name.removeprefix(prefix): tensor_of(checkpoint, entry) for entry in entries}


def _unpack_config(checkpoint: Checkpoint, component: str) -> Unpacked | None:
    """The config and code that a capsule carries, if it does."""
    packed = checkpoint.packed_files(component)
    if Path(_CONFIG) not in packed:
        return None
    wanted = [_CONFIG, _GENERATION_CONFIG]
    return Unpacked(
        checkpoint,
        {
            path: file
            for path, file in packed.items()
            if str(path) in wanted or path.suffix == ".py"
        },
    )


def _config_folder(checkpoint: Checkpoint) -> Path:
    """Where the weights lie. For a repository in the hub's cache, that is in a snapshot."""
    config = next((file for file in checkpoint.files if file.path == _CONFIG), None)
    path = Path(config.location if config else checkpoint.path)
    return path if path.is_dir() else path.parent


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
            "build the capsule from the whole folder, or pass config= with its folder or hub name",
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
            heap = heap or Heap(name, MEMX_TENSOR_ROLE_WEIGHT)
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
    device: torch.device | str | int | None = None,
    vram_budget: int | str | None = None,
    model_class: type | None = None,
    config: transformers.PreTrainedConfig | StrPath | None = None,
    **options: Any,
) -> Any:
    """An ordinary transformers model, in its stored dtype, whose weights memx pages.

    `name_or_path` is a hub name, a folder, a capsule or a safetensors file. `config` is a config,
    or the folder or hub name of one; by default it is the config.json that a capsule carries, or
    else the one beside the weights.
    `model_class` is a model class or an Auto class; by default the config names it. `budget` and
    `writable` are as for load_file(), and other options as for transformers' from_pretrained().

    With `device="cuda"` it runs on that GPU, with read-only weights that are paged within
    `vram_budget`: bytes, or text such as "6GiB" or "80%". That has never been run on a real card.
    """
    for package in ("torch", "transformers"):
        require(package, "memx.from_pretrained()")
    import transformers

    from memx import _layers

    gpu = Target.of(device, vram_budget)
    if gpu and options.get("device_map") is not None:
        raise ValueError("device= places the whole model; leave out device_map=")
    name = os.fspath(name_or_path)
    hub = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}
    subfolder, variant = options.pop("subfolder", None) or "", options.pop("variant", None)
    trust_remote_code = bool(options.pop("trust_remote_code", False))
    dtype = options.pop("dtype", options.pop("torch_dtype", None))
    extras = [_CONFIG, _GENERATION_CONFIG] + ["*.py"] * trust_remote_code

    path = _fetch_checkpoint(name, subfolder, variant, extras, hub)
    checkpoint = open_checkpoint(path, budget, writable)
    component = subfolder if os.path.isfile(name) else ""
    tensors = _tensors_of(checkpoint, component)

    if isinstance(config, str | os.PathLike):
        folder = _fetch_config(config, extras, hub)
    elif unpacked := _unpack_config(checkpoint, component):
        folder = unpacked.path
    else:
        folder = _config_folder(checkpoint)
    if not isinstance(config, transformers.PreTrainedConfig):
        config, options = _read_config(folder, trust_remote_code, options)

    chosen = _model_class(model_class, config, trust_remote_code)
    if chosen.config_class is config.sub_configs.get("text_config", False):
        config = config.get_text_config()
    if chosen.can_generate() and "generation_config" not in options:
        options["generation_config"] = _generation_config(folder)
    dtype = _stored_dtype(tensors) if dtype in (None, "auto") else dtype
    options |= {"config": config, "state_dict": tensors, "dtype": dtype}
    with _managing_new_parameters(name), gpu.loading(options) if gpu else contextlib.nullcontext():
        result = chosen.from_pretrained(None, **options)
    model = result[0] if isinstance(result, tuple) else result
    model.name_or_path = model.config.name_or_path = name
    if gpu is not None:
        gpu.page(model)
    else:
        _layers.adopt(model)
    return result


def load_tokenizer(name_or_path: StrPath, *, tokenizer_class: Any = None, **options: Any) -> Any:
    """The tokenizer of anything that from_pretrained() takes, also from inside a capsule.

    `tokenizer_class` is AutoTokenizer by default, and may be any class that loads from a model's
    folder, such as AutoProcessor. The options are those of its from_pretrained().
    """
    require("transformers", "memx.load_tokenizer()")
    import transformers

    load = (tokenizer_class or transformers.AutoTokenizer).from_pretrained
    path, subfolder = Path(name_or_path), options.get("subfolder") or ""
    if not path.exists() and path.suffix not in _FILE_SUFFIXES:
        return load(os.fspath(name_or_path), **options)
    if any((path / subfolder).glob("tokenizer*")):
        return load(path, **options)

    checkpoint = Checkpoint(path, writable=False)
    packed = checkpoint.packed_files(subfolder)
    if not packed:
        folder = _config_folder(checkpoint)
        if not any(folder.glob("*.json")) and not subfolder:
            raise Error(
                errno.ENOENT,
                f"{path}: has no tokenizer in it or beside it; build the capsule from the model's "
                "whole folder",
            )
        return load(folder, **options)
    options.pop("subfolder", None)
    small = {name: file for name, file in packed.items() if file.size <= _LARGEST_TOKENIZER_FILE}
    unpacked = Unpacked(checkpoint, small)
    tokenizer = load(unpacked.path, **options)
    # Some tokenizers copy their files when they are saved, so the folder lasts as long as they do.
    weakref.finalize(tokenizer, id, unpacked)
    return tokenizer
