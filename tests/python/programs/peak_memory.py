"""Loads and runs a model, and prints how far the process grew. Usage: FOLDER DTYPE BUDGET"""

import json
import re
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, LlamaForCausalLM

import memx


def memory(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


folder, dtype, budget = sys.argv[1:]
torch.set_grad_enabled(False)
prompt = torch.tensor([[1, 2, 3]])
# Brings in the libraries' code, which is no part of what is measured.
tiny = AutoConfig.from_pretrained(folder, num_hidden_layers=1, vocab_size=8)
LlamaForCausalLM(tiny).bfloat16()(prompt)

Path("/proc/self/clear_refs").write_text("5")
start = memory("VmRSS")
model = memx.from_pretrained(folder, dtype=dtype, budget=budget)
model(prompt)
report = {
    "peak_growth": memory("VmHWM") - start,
    "weights": model.get_memory_footprint(),
}
print(json.dumps(report))
