"""Runs the Python example of docs/gpu-models.md on the fake driver. Usage: CARD_BYTES"""

import dataclasses
import json
import sys
from pathlib import Path

import pytest

import memx

sys.path.append(str(Path(__file__).parents[1]))
from documents import examples  # noqa: E402
from mirrored_gpu import MirroredGpu  # noqa: E402

gpu, names = MirroredGpu(pytest.MonkeyPatch(), int(sys.argv[1])), {}
(example,) = examples("docs/gpu-models.md", "python")
exec(example, names)
gpu.check()
stats = dataclasses.asdict(memx.feed_of(names["model"]).stats())
print(json.dumps(stats | {"tokens": names["tokens"].tolist()}))
