"""Uses and drops a model, and prints what is then changed in other libraries. Usage: FOLDER"""

import gc
import sys

import safetensors.numpy
import safetensors.torch
import torch
import transformers.modeling_utils

import memx
from memx import _patches
from memx._torch import device_copies

device_copies._has_gpu = lambda: True
targets = {name: each for name, each in vars(_patches).items() if isinstance(each, _patches.Target)}


def snapshot():
    copies = {"imported": transformers.modeling_utils.safe_open, "own": safetensors.torch.safe_open}
    return {name: each._read() for name, each in targets.items()} | copies


# The compiler has patches of its own.
torch.compile(lambda: None, backend="eager")()
before = snapshot()
model = memx.from_pretrained(sys.argv[1])
with torch.no_grad():
    model(torch.tensor([[1, 2]]))
changed = {name for name, each in snapshot().items() if each is not before[name]}
assert {"LINEAR_FORWARD", "GROUPED_PRODUCT", "TENSOR_TO", "TORCH_ZIP_WRITER"} <= changed, changed
assert not changed & {"SAFE_OPEN", "imported", "REGISTER_BUFFER", "SEQUENTIAL_LOADING"}, changed

# With a GPU, and a managed model beside them.
torch.nn.LazyLinear(4).to("cpu")
cast = torch.compile(lambda each: each.to(torch.float64) + 1, backend="eager", fullgraph=True)
assert cast(torch.ones(1)).dtype == torch.float64

del model
gc.collect()
print(*[name for name, each in snapshot().items() if each is not before[name]] or ["undone"])
