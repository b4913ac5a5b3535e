"""What the tests of models share: real checkpoints, small made-up ones, and checks."""

import functools
import inspect
import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers

from memx._memory import owners

MIB = 1 << 20
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
DINO = "facebook/dinov2-small"
PROMPT = torch.tensor([[464, 3139, 286, 4881, 318, 257]])


def using(cache):
    """The option that gives a model its cache. Older models would pass over the newer name."""
    is_newer = "cache" in inspect.signature(transformers.LlamaModel.forward).parameters
    return {"cache" if is_newer else "past_key_values": cache}


@functools.cache
def _download(name):
    patterns = ["config.json", "generation_config.json", "model.safetensors"]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except OSError as error:
        return f"cannot download {name}: {error}"


def folder_of(name):
    folder = _download(name)
    if isinstance(folder, str):
        pytest.skip(folder)
    return folder


def size_of(name):
    return (folder_of(name) / "model.safetensors").stat().st_size


def load_plain(folder, auto=transformers.AutoModelForCausalLM, **options):
    """The model as transformers loads it, but in RAM of its own and not mapped from its file."""
    model = auto.from_pretrained(folder, **options)
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return model


@functools.cache
def plain(name):
    """Shared: do not change it."""
    auto = transformers.AutoModel if name == DINO else transformers.AutoModelForCausalLM
    return load_plain(folder_of(name), auto)


def small_model(kind="llama", **options):
    """Random weights in a real architecture."""
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 5000,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    config = transformers.AutoConfig.for_model(kind, **sizes | options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@torch.no_grad()
def logits_of(model):
    return model(PROMPT).logits


def build_capsule(source, capsule):
    subprocess.run(["memx-capsule", "build", source, "-o", capsule], check=True, timeout=120)
    return capsule


def is_managed(tensor):
    return owners.is_managed(tensor.data_ptr())


def run_program(name, *arguments, launcher=()):
    """Runs one of programs/ in a process of its own, and returns what it printed."""
    program = Path(__file__).parent / "programs" / name
    result = subprocess.run(
        [sys.executable, *launcher, program, *map(str, arguments)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
