"""Saves with a userfaultfd that does not serve the kernel's own faults. Usage: SOURCE FOLDER"""

import errno
import os
import sys
from pathlib import Path

import safetensors.torch
import torch

import memx

source, folder = sys.argv[1], Path(sys.argv[2])
memx.set_budget("16MiB")
was_root = os.geteuid() == 0
with open(source, "rb") as file:
    # memx gets its userfaultfd when it starts. The imports may need root's files.
    if was_root:
        os.seteuid(65534)
    memx._memory.ModelFile(f"/proc/self/fd/{file.fileno()}", False)
    if was_root:
        os.seteuid(0)

tensors = memx.load_file(source)
head = tensors["large"][:65536].numpy()
with open(folder / "raw", "wb", buffering=0) as file:
    try:
        file.write(head)
        print("the kernel's faults are served")
    except OSError as error:
        assert error.errno == errno.EFAULT
    with memx.hold(head):
        assert file.write(head) == head.nbytes

torch.save(tensors, folder / "by_name.pt")
with open(folder / "by_file.pt", "wb") as file:
    torch.save(tensors, file)
safetensors.torch.save_file(tensors, folder / "saved.safetensors")
