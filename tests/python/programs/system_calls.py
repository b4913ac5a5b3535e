"""Hands cold tensors to whatever writes or sends them, without privilege. Usage: SOURCE FOLDER"""

import os
import pickle
import socket
import sys
import threading
from pathlib import Path

import numpy as np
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
    memx._memory.owners.ModelFile(f"/proc/self/fd/{file.fileno()}", False)
    if was_root:
        os.seteuid(0)

tensors = memx.load_file(source)
array = tensors["large"].numpy()
os.closerange(3, 1000)

np.save(folder / "array.npy", array)
with open(folder / "array.pickle", "wb", buffering=0) as file:
    pickle.dump(array, file, protocol=5)
torch.save(tensors, folder / "by_name.pt")
with open(folder / "by_file.pt", "wb") as file:
    torch.save(tensors, file)
safetensors.torch.save_file(tensors, folder / "saved.safetensors")

near, far = socket.socketpair()
sender = threading.Thread(target=near.sendall, args=(array,))
sender.start()
received = memx.Runtime().create_context("inbox").malloc(array.nbytes).buffer()
assert far.recv_into(received, array.nbytes, socket.MSG_WAITALL) == array.nbytes
sender.join()
(folder / "received").write_bytes(received)
