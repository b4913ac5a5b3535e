"""Finds the Auto class that matches a checkpoint, which then makes every other choice."""

import errno
import json
import re
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import modeling_auto
from transformers.utils.hub import cached_file
from transformers.utils.peft_utils import ADAPTER_CONFIG_NAME

from memx._hf import hub
from memx._native.library import Error

# For a config that names no architecture. An encoder has a causal head too, which few would mean.
_USUAL = ("AutoModelForSeq2SeqLM", "AutoModelForMaskedLM", "AutoModelForCausalLM")
# An adapter may bring a head that its base does not have.
_TASK = "adapter's task"
_TASKS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}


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
        path = cached_file(source, ADAPTER_CONFIG_NAME, **where)
        adapter = json.loads(Path(str(path)).read_bytes())
        return read(adapter["base_model_name_or_path"]) | {_TASK: adapter.get("task_type")}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _architectures_of(auto: str, model_type: str) -> tuple[str, ...]:
    # The names, since asking for a class would import it.
    mapping = getattr(getattr(modeling_auto, auto, None), "_model_mapping", None)
    names = getattr(mapping, "_model_mapping", {}).get(model_type, ())
    return (names,) if isinstance(names, str) else tuple(names)


def _head_of(architecture: str) -> str | None:
    found = re.search(r"For[A-Z]\w*$|LMHeadModel$", architecture)
    return found and found[0]


def class_for(source: str, settings: dict[str, Any]) -> Any:
    model_type = settings.get("model_type", "")
    architecture = (settings.get("architectures") or [""])[0]
    own_code = {
        auto: str(code).rpartition(".")[2]
        for auto, code in (settings.get("auto_map") or {}).items()
        if auto.startswith("AutoModel") and hasattr(modeling_auto, auto)
    }
    others = (name for name in vars(modeling_auto) if name.startswith("AutoModel"))
    known = [
        (auto, name)
        for auto in (*own_code, *reversed(_USUAL), *others)
        for name in _architectures_of(auto, model_type)
    ]
    autos = [_TASKS[settings[_TASK]]] if settings.get(_TASK) in _TASKS else []
    autos += [auto for auto, name in (*own_code.items(), *known) if name == architecture]
    if not autos:
        # No Auto class stands for some, such as T5EncoderModel.
        bare = getattr(transformers, architecture, None)
        if getattr(getattr(bare, "config_class", None), "model_type", None) == model_type:
            return bare
    # A subclass, or the class of a related model, has the same head.
    if head := _head_of(architecture):
        autos += [auto for auto, name in known if _head_of(name) == head]
    if not architecture or own_code:
        autos += [auto for auto in _USUAL if auto in own_code or auto in dict(known)]
        autos += own_code
    if autos or not (architecture and known):
        return getattr(modeling_auto, [*autos, "AutoModel"][0])
    raise Error(
        errno.EINVAL,
        f"{source}: transformers has no class for the architecture {architecture}; pass "
        "model_class=, such as transformers.AutoModelForCausalLM",
    )
