"""Hugging Face models. transformers makes the choices, and memx supplies the tensors."""

from __future__ import annotations

import contextlib
import errno
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memx._cuda.model import Target
from memx._hf import hub, stand_in
from memx._hf.stand_in import CONFIG, StandIn, Unpacked
from memx._memory.files import Checkpoint
from memx._memory.process import apply_budget
from memx._native.library import Error, StrPath, require

if TYPE_CHECKING:
    import torch
    import transformers


def _hub_options(options: dict[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in hub.OPTIONS if key in options}


def _config_folder(config: StrPath, options: dict[str, Any]) -> Path:
    if hub.is_name(config):
        return hub.fetch(config, stand_in.SETTINGS, **_hub_options(options))
    path = Path(config)
    if path.suffix == ".json" and path.name != CONFIG:
        raise Error(
            errno.EINVAL,
            f"{path}: only a file named {CONFIG} is read; "
            "pass config=transformers.AutoConfig.from_pretrained() of this one",
        )
    folder = path if path.is_dir() else path.parent
    if not path.exists() or not (folder / CONFIG).exists():
        raise Error(errno.ENOENT, f"{path}: is neither a {CONFIG}, its folder nor a hub name")
    return folder


def _fetch_weights(name: str, subfolder: str, options: dict[str, Any]) -> Path:
    """A repository's folder, with its settings and the first kind of weights that it has."""
    kinds = ["model*.safetensors*", "pytorch_model*.bin*", "adapter_*"]
    if options.get("use_safetensors") is False:
        del kinds[0]
    for kind in [options["gguf_file"]] if options.get("gguf_file") else kinds:
        patterns = [os.path.join(subfolder, each) for each in (kind, *stand_in.SETTINGS)]
        path = hub.fetch(name, patterns, **_hub_options(options))
        if any((path / subfolder).glob(kind)):
            break
    return path


def _stand_in_for(name: str, writable: bool, options: dict[str, Any]) -> StandIn | None:
    """None if transformers can load `name` as it is. Moves a config that is a path into it."""
    path, subfolder, config = Path(name), options.get("subfolder", ""), options.get("config")
    config_is_path = isinstance(config, str | os.PathLike)
    is_local = os.path.lexists(path) or path.suffix in (".memx", ".safetensors")
    opened = is_local and stand_in.open_unless_plain(
        path, subfolder, options.get("variant"), writable
    )
    folder: StandIn
    if opened:
        stand_in.check_options(opened[0], options)
        folder = unpacked = Unpacked(*opened)
        unpacked.add_weights()
        if opened[1] == subfolder and not stand_in.is_described(folder.path / subfolder):
            folder.link(stand_in.settings_in(Path(opened[0].path).parent), subfolder)
    elif config_is_path or (config and is_local and not stand_in.is_described(path / subfolder)):
        # An Auto class passes over such a path, and generation needs a config in the folder.
        if not is_local:
            path = _fetch_weights(name, subfolder, options)
        folder = StandIn(name)
        folder.link((path / subfolder).iterdir(), subfolder)
    else:
        return None

    if config_is_path:
        folder.link(stand_in.settings_in(_config_folder(options.pop("config"), options)), subfolder)
    elif not stand_in.is_described(folder.path / subfolder):
        if config is None:
            raise Error(
                errno.ENOENT,
                f"{path / subfolder}: has no {CONFIG}. Put the model's beside its weights, build "
                "the capsule from the whole folder, or pass config= with its folder or hub name",
            )
        config.to_json_file(folder.folder(subfolder) / CONFIG)
    return folder


@contextlib.contextmanager
def _naming(name: str, in_place_of: str) -> Iterator[None]:
    """A message about the temporary folder is about the user's model."""
    try:
        yield
    except Exception as error:
        if error.args and isinstance(error.args[0], str):
            error.args = (error.args[0].replace(in_place_of, name), *error.args[1:])
        raise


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
    """The model that transformers' from_pretrained() gives, with weights that memx pages.

    `name_or_path` is a hub name, a folder, a capsule or a safetensors file. `config` is a config,
    or the folder or hub name of one. `model_class` is a model class or an Auto class; by default
    it is the Auto class that matches the config's architecture. `budget` and `writable` are as for
    load_file(), and all other options go to transformers.

    With `device="cuda"` it runs on that GPU, with read-only weights that are paged within
    `vram_budget`: bytes, or text such as "6GiB" or "80%". That has never been run on a real card.
    """
    for package in ("torch", "transformers"):
        require(package, "memx.from_pretrained()")

    from memx._cuda.loading import staying_on_host
    from memx._hf import classes, scope
    from memx._hf.opener import Shards
    from memx._torch.loading import Loading

    gpu = Target.of(device, vram_budget)
    if gpu and options.get("device_map") is not None:
        raise ValueError("device= places the whole model; leave out device_map=")
    apply_budget(budget)
    name = os.fspath(name_or_path)
    if options.get("subfolder") is None:
        options.pop("subfolder", None)
    if config is not None:
        options["config"] = config

    folder = _stand_in_for(name, writable, options)
    source = name if folder is None else str(folder.path)
    settings = classes.settings_of(source, options)
    chosen: Any = model_class or classes.class_for(name, settings)
    # A quantizer works on the device, with kernels that need the bytes there.
    is_quantised = options.get("quantization_config") or settings.get("quantization_config")
    present = staying_on_host if gpu and not is_quantised else None
    loading = Loading(name, adopts=gpu is None)
    with (
        scope.answering(loading, writable, present) as opener,
        gpu.placing(options) if gpu else contextlib.nullcontext(),
    ):
        if isinstance(folder, Unpacked) and opener is not None:
            shards = Shards(folder.checkpoint)
            for placeholder, file in folder.placeholders.items():
                opener.let_stand_in(placeholder, shards, file)
        with _naming(name, in_place_of=source):
            result = chosen.from_pretrained(source, **options)
    model = result[0] if isinstance(result, tuple) else result
    if model.name_or_path == source:
        model.name_or_path = model.config.name_or_path = name
    if gpu is not None:
        gpu.page(model)
        # Saving it needs the patches for transformers.
        weakref.finalize(model, id, loading.adoption).atexit = False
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
    if hub.is_name(name_or_path) or any((path / subfolder).glob("tokenizer*")):
        return load(os.fspath(name_or_path), **options)

    checkpoint = Checkpoint(path, writable=False)
    carried = [file for file in checkpoint.files if not file.has_tensors]
    if not any(map(checkpoint.is_packed, carried)):
        # For a repository in the hub's cache, that is in a snapshot.
        config = next((Path(file.location) for file in carried if file.path == CONFIG), path)
        beside = config if config.is_dir() else config.parent
        if not any(beside.glob("*.json")) and not subfolder:
            raise Error(
                errno.ENOENT,
                f"{path}: has no tokenizer in it or beside it; build the capsule from the model's "
                "whole folder",
            )
        return load(beside, **options)
    folder = Unpacked(checkpoint)
    tokenizer = load(folder.path, **options)
    # Some tokenizers copy their files when they are saved, so the folder lasts as long as they do.
    weakref.finalize(tokenizer, id, folder)
    return tokenizer
