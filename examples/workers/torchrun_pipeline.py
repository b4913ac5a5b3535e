"""A model's layers divided among ranks, each of which reads only its part of one capsule.

memx-capsule build MODEL_FOLDER -o model.memx
GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 \
    --local-addr 127.0.0.1 torchrun_pipeline.py model.memx "The capital of France is"
"""

import argparse

import torch
import torch.distributed as dist

import memx

parser = argparse.ArgumentParser()
parser.add_argument("capsule")
parser.add_argument("prompt")
parser.add_argument("--budget", default="auto", help="for each rank")
parser.add_argument("--logits", help="a file to save them in")
arguments = parser.parse_args()

torch.set_grad_enabled(False)
dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()

# Loading reads no weights, so every rank opens the whole model and drops the others' layers.
model = memx.from_pretrained(arguments.capsule, budget=arguments.budget)
tokenizer = memx.load_tokenizer(arguments.capsule)
body, count = model.model, model.config.num_hidden_layers
body.layers = body.layers[count * rank // ranks : count * (rank + 1) // ranks]

tokens = tokenizer(arguments.prompt, return_tensors="pt").input_ids
if rank == 0:
    hidden = body.embed_tokens(tokens)
else:
    hidden = torch.empty(*tokens.shape, model.config.hidden_size, dtype=model.dtype)
    dist.recv(hidden, rank - 1)

if rank < ranks - 1:
    body.norm = torch.nn.Identity()
    dist.send(body(inputs_embeds=hidden, use_cache=False).last_hidden_state, rank + 1)
else:
    logits = model(inputs_embeds=hidden, use_cache=False).logits
    print(arguments.prompt + tokenizer.decode(logits[0, -1].argmax()))
    if arguments.logits:
        torch.save(logits, arguments.logits)

print(f"rank {rank} read {memx.stats().disk_read_bytes / 2**20:.1f} MiB")
dist.barrier()
dist.destroy_process_group()
