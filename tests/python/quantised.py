"""Turns a saved model into checkpoints as quantising tools write them."""

import json

import safetensors.torch
import torch


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def _to_fp8(folder, scale_suffix, scales_for):
    path = folder / "model.safetensors"
    state = {name: each.clone() for name, each in safetensors.torch.load_file(path).items()}
    for name in [name for name in state if name.endswith("proj.weight")]:
        state[name + scale_suffix] = scales_for(state[name])
        state[name] = (state[name] * 256).to(torch.float8_e4m3fn)
    safetensors.torch.save_file(state, path)


def to_fp8_blocks(folder):
    _to_fp8(folder, "_scale_inv", lambda each: torch.full([n // 64 for n in each.shape], 1 / 256))
    settings = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [64, 64],
    }
    edit_config(folder, quantization_config=settings)


def compress(folder):
    _to_fp8(folder, "_scale", lambda each: torch.full((len(each), 1), 1 / 256, dtype=each.dtype))
    weights = {"num_bits": 8, "type": "float", "strategy": "channel", "symmetric": True}
    settings = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
        "config_groups": {"linear": {"targets": ["Linear"], "weights": weights}},
    }
    edit_config(folder, quantization_config=settings)
