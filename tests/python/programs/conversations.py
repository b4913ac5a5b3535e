"""Parks conversations, and prints how far the process grew. Usage: COUNT BUDGET FOLDER"""

import resource
import sys
from pathlib import Path

import torch
import transformers
from growth import MIB, Growth, report

import memx

count, budget, folder = int(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
torch.set_grad_enabled(False)
memx.set_budget(budget)
sizes = {"hidden_size": 256, "intermediate_size": 64, "num_attention_heads": 4}
config = transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=2, **sizes)
model = transformers.LlamaForCausalLM(config).eval()


def converse():
    cache = memx.KVCache(config)
    model(torch.randint(1000, (1, 60)), past_key_values=cache)
    return cache


def answer(cache):
    return model(torch.tensor([[7]]), past_key_values=cache).logits


answer(converse())
growth, parked = Growth(), []
for number in range(count):
    parked.append(converse())
    answer(parked[number // 2])
parking = growth.figures()
size = sum(each.keys.nbytes + each.values.nbytes for cache in parked for each in cache.layers) / MIB

resource.setrlimit(resource.RLIMIT_NOFILE, (100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
saved = parked[:200]
for number, cache in enumerate(saved):
    cache.save(folder / f"{number}.memx")
expected = [answer(cache) for cache in saved]
del parked, saved, cache
growth = Growth()
loaded = [memx.KVCache.load(folder / f"{number}.memx", config) for number in range(len(expected))]
loading = growth.figures()
equal = all(map(torch.equal, map(answer, loaded), expected))
report(parking=parking, size=size, loading=loading, resuming=growth.figures(), equal=equal)
