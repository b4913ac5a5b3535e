"""One stage of a pipeline of two, under torchrun. Usage: CAPSULE CONFIG BUDGET THREADS FOLDER"""

import dataclasses
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import memx

capsule, config, budget, threads, folder = sys.argv[1:]
torch.set_grad_enabled(False)
torch.set_num_threads(int(threads))
dist.init_process_group("gloo")
rank = dist.get_rank()
model = memx.from_pretrained(capsule, config=config, budget=budget, writable=False)
prompt = torch.load(Path(folder, "prompt.pt"))
body = model.model
half = len(body.layers) // 2
if rank == 0:
    body.layers, body.norm = body.layers[:half], torch.nn.Identity()
    dist.send(body(prompt, use_cache=False).last_hidden_state, 1)
else:
    body.layers = body.layers[half:]
    hidden = torch.empty(*prompt.shape, model.config.hidden_size, dtype=model.dtype)
    dist.recv(hidden, 0)
    torch.save(model(inputs_embeds=hidden, use_cache=False).logits, Path(folder, "logits.pt"))
Path(folder, f"{rank}.json").write_text(json.dumps(dataclasses.asdict(memx.stats())))
dist.barrier()
dist.destroy_process_group()
