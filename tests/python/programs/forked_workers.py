"""Reads managed tensors in forked workers, and beside faulthandler. Usage: FILE"""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile

import safetensors.torch
import torch

import memx

torch.set_num_threads(1)
expected = safetensors.torch.load_file(sys.argv[1])["rows"].clone()
rows = memx.load_file(sys.argv[1], budget="16MiB")["rows"]
rows[::2] += 1
expected[::2] += 1
context = multiprocessing.get_context("fork")

faulthandler.enable()
assert torch.equal(rows, expected)
faulthandler.disable()
assert torch.equal(rows, expected)

loader = torch.utils.data.DataLoader(rows, 4, num_workers=2, multiprocessing_context=context)
for _ in range(2):
    batches = iter(loader)
    # The workers have been forked, and keep the values of that moment.
    rows += 1
    assert torch.equal(torch.cat(list(batches)), expected)
    expected += 1


def scale_and_compare(factor):
    scaled = rows[factor].mul_(factor)
    memx.sleep(rows, disk=True)
    others = torch.equal(rows[factor + 1 :], expected[factor + 1 :])
    return others and torch.equal(scaled, expected[factor] * factor), memx.stats().fault_backend


with context.Pool(2, maxtasksperchild=1) as pool:
    results = pool.map(scale_and_compare, [2, 3, 4], chunksize=1)
assert results == [(True, memx.stats().fault_backend)] * 3
assert torch.equal(rows, expected)

with tempfile.TemporaryFile("w+") as report:
    if (child := os.fork()) == 0:
        faulthandler.enable(report)
        if torch.equal(rows, expected):
            ctypes.string_at(8)
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGSEGV
    report.seek(0)
    assert "string_at" in report.read()

print(memx.stats().fault_backend)
