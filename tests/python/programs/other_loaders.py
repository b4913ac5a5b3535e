"""Loads models of loaders.py under a budget, each in a child. Usage: FOLDER BUDGET KIND..."""

import os
import sys
import traceback
from pathlib import Path

import torch
from growth import MIB, Growth, report

import memx

sys.path.append(str(Path(__file__).parents[1]))
from loaders import KINDS  # noqa: E402


def in_child(work):
    """So that each starts with a heap of its own, and the imports are paid for once."""
    if (child := os.fork()) == 0:
        try:
            work()
            sys.stdout.flush()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def prepare():
    kind.save(folder / "large", is_large=True)
    kind.load(folder / "large")
    torch.save(kind.run(), folder / "expected.pt")


def measure():
    with memx.loading(budget=budget):
        kind.load(folder / "tiny")
    kind.run()
    growth = Growth()
    with memx.loading():
        model = kind.load(folder / "large")
    result = kind.run()
    figures = growth.figures()
    weights = [each for each in model.parameters() if each.nbytes >= 16384]
    in_files = [each for each in weights if memx._torch.tensors.file_of(each)]
    report(
        **figures,
        kind=name,
        equal=torch.equal(result, torch.load(folder / "expected.pt")),
        weights=sum(each.nbytes for each in weights) / MIB,
        in_files=sum(each.nbytes for each in in_files) / MIB,
    )


root, budget, *names = sys.argv[1:]
torch.set_grad_enabled(False)
torch.set_num_threads(1)
for name in names:
    kind, folder = KINDS[name](), Path(root, name)
    for size in ("tiny", "large"):
        (folder / size).mkdir(parents=True)
    kind.save(folder / "tiny", is_large=False)
    kind.load(folder / "tiny")
    in_child(prepare)
    in_child(measure)
