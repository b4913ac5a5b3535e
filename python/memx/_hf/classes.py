"""Finds the Auto class that matches a checkpoint, which then makes every other choice."""

import json
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import modeling_auto
from transformers.utils import ADAPTER_CONFIG_NAME, cached_file

from memx._hf import hub

# For a config that names no architecture. An encoder has a causal head too, which few would mean.
_USUAL = ("AutoModelForSeq2SeqLM", "AutoModelForMaskedLM", "AutoModelForCausalLM")


def settings_of(source: str, options: dict[str, Any]) -> dict[str, Any]:
    """The config of a model, or of an adapter's base. Empty if there is none."""
    if isinstance(config := options.get("config"), transformers.PreTrainedConfig):
        return config.to_dict()
    where = {key: options[key] for key in (*hub.OPTIONS, "proxies", "subfolder") if key in options}

    def read(name: str) -> dict[str, Any]:
        gguf_file = options.get("gguf_file")
        try:
            return transformers.PreTrainedConfig.get_config_dict(
                name, gguf_file=gguf_file, **where
            )[0]
        except (OSError, ValueError):
            # The Auto class meets the same, and reports it.
            return {}

    if settings := read(source):
        return settings
    try:
        adapter = cached_file(source, ADAPTER_CONFIG_NAME, **where)
        return read(json.loads(Path(str(adapter)).read_bytes())["base_model_name_or_path"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _architectures_of(auto: str, model_type: str) -> tuple[str, ...]:
    # The names, since asking for a class would import it.
    mapping = getattr(getattr(modeling_auto, auto, None), "_model_mapping", None)
    names = getattr(mapping, "_model_mapping", {}).get(model_type, ())
    return (names,) if isinstance(names, str) else tuple(names)


def class_for(settings: dict[str, Any]) -> Any:
    model_type = settings.get("model_type", "")
    architecture = (settings.get("architectures") or [""])[0]
    own_code = {
        auto: str(code).rpartition(".")[2]
        for auto, code in (settings.get("auto_map") or {}).items()
        if auto.startswith("AutoModel") and hasattr(modeling_auto, auto)
    }
    others = (name for name in vars(modeling_auto) if name.startswith("AutoModel"))
    matches = [auto for auto, name in own_code.items() if name == architecture] + [
        auto
        for auto in (*own_code, *reversed(_USUAL), *others)
        if architecture in _architectures_of(auto, model_type)
    ]
    if matches:
        return getattr(modeling_auto, matches[0])
    # No Auto class stands for some, such as T5EncoderModel.
    if model_type in transformers.CONFIG_MAPPING and hasattr(transformers, architecture):
        return getattr(transformers, architecture)
    usual = [auto for auto in _USUAL if auto in own_code or _architectures_of(auto, model_type)]
    return getattr(modeling_auto, [*usual, *own_code, "AutoModel"][0])
