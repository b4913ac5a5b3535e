"""Loads a checkpoint into managed tensors, and saves it in the old format. Usage: FOLDER"""

import sys
from pathlib import Path

import torch

import memx

folder = Path(sys.argv[1])
memx.set_budget("16MiB")
memx.ram.install(managed=True)
rows = torch.load(folder / "new.pt")
assert memx.stats().managed_bytes >= rows.nbytes
torch.save(rows, folder / "old.pt", _use_new_zipfile_serialization=False)
