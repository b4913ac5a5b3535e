"""Loads, runs and saves FOLDER/large, after FOLDER/tiny. Usage: FOLDER BUDGET"""

import sys
from pathlib import Path

import torch
from growth import MIB, Growth, report

import memx

folder, budget = Path(sys.argv[1]), sys.argv[2]
torch.set_grad_enabled(False)
tiny = memx.from_pretrained(folder / "tiny", budget=budget)
tiny(torch.tensor([[1]]))
tiny.save_pretrained(folder / "saved")
del tiny

growth = Growth()
model = memx.from_pretrained(folder / "large")
loaded = growth.figures()
tokens = torch.arange(60).view(2, -1, 1, 1)
for some in tokens:
    before = growth.figures()["read"]
    for token in some:
        model(token)
read_a_token = (growth.figures()["read"] - before) / len(some)
for _ in range(12):
    before = growth.figures()["read"]
    model(inputs_embeds=torch.ones(1, 1, model.config.hidden_size, dtype=model.dtype))
repeated = growth.figures()["read"] - before
model.save_pretrained(folder / "saved")
weights = model.get_memory_footprint() / MIB
report(
    loaded=loaded,
    read_a_token=read_a_token,
    read_for_a_repeated_token=repeated,
    saved=growth.figures(),
    weights=weights,
)
