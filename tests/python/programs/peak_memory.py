"""Loads and runs a model, and prints how far the process grew. Usage: FOLDER DTYPE BUDGET"""

import sys

import torch
from growth import MIB, Growth, report
from transformers import AutoConfig, LlamaForCausalLM

import memx

folder, dtype, budget = sys.argv[1:]
torch.set_grad_enabled(False)
prompt = torch.tensor([[1, 2, 3]])
tiny = AutoConfig.from_pretrained(folder, num_hidden_layers=1, vocab_size=8)
LlamaForCausalLM(tiny).bfloat16()(prompt)

growth = Growth()
model = memx.from_pretrained(folder, dtype=dtype, budget=budget)
model(prompt)
report(peak=growth.figures()["peak"], weights=model.get_memory_footprint() / MIB)
