"""Something for memx-top to watch. Runs each line of input, and answers with a line of JSON."""

import dataclasses
import json
import sys
import threading

import numpy as np

import memx
from memx._native import constants as c

MIB = 1 << 20
runtime = memx.Runtime()
passes = 0
stopping = threading.Event()


def counters():
    return dataclasses.asdict(memx.stats())


def weights(size):
    """BF16 that compresses as trained weights do, and in which no page repeats."""
    values = np.random.default_rng(size).standard_normal(size // 2, np.float32) * 0.02
    return (values.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)


def allocate(context, size, filled):
    desc = memx.tensor_desc(c.MEMX_TENSOR_ROLE_WEIGHT, c.MEMX_TENSOR_DTYPE_BF16, 0, 0)
    allocation = context.malloc_tensor(size, desc)
    np.frombuffer(allocation.buffer(), np.uint8)[:filled] = weights(filled)
    return allocation


def keep_reading(arrays):
    """Until the Thread that this returns is given to stop()."""

    def read():
        global passes
        while not stopping.is_set():
            for array in arrays:
                array.view(np.uint8)[::4096].sum()
            passes += 1

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    return thread


def stop(thread):
    stopping.set()
    thread.join()


for line in sys.stdin:
    answer = None
    exec(json.loads(line))
    print(json.dumps(answer), flush=True)
