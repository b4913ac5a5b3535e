"""Saves an array that is larger than the budget, in a process that has opened no model."""

import sys

import numpy as np
import safetensors.numpy

import memx

memx.set_budget("16MiB")
allocation = memx.Runtime().create_context("arrays").malloc(32 << 20)
array = np.frombuffer(allocation.buffer(), np.uint8)
array[:] = 7
safetensors.numpy.save_file({"array": array}, sys.argv[1])
