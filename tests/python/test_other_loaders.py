"""memx.loading() around the real packages, with memory by the kernel's count."""

import json
import shutil

import pytest
from loaders import KINDS
from models import run_program

BUDGET_MIB = 24
# Activations, the modules' objects, and one weight on its way in.
SLACK_MIB = 24
PAGED_FROM_FILES = ("Pipeline", "SentenceTransformer", "Diffusers", "Timm", "Peft")


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loaders")
    printed = run_program("other_loaders.py", folder, f"{BUDGET_MIB}MiB", *KINDS)
    shutil.rmtree(folder)
    lines = (json.loads(line) for line in printed.splitlines() if line.startswith("{"))
    return {each["kind"]: each for each in lines}


@pytest.mark.parametrize("kind", KINDS)
def test_the_outputs_are_equal_and_the_process_stays_near_the_budget(reports, kind):
    assert reports[kind]["equal"]
    assert reports[kind]["peak"] <= BUDGET_MIB + SLACK_MIB < reports[kind]["weights"] / 1.5


@pytest.mark.parametrize("kind", PAGED_FROM_FILES)
def test_weights_that_are_stored_as_they_are_used_are_not_copied(reports, kind):
    # safetensors' load_model() keeps views of the last layer's weights, which must see the copy.
    copied = 768 * 2048 * 4 / (1 << 20) if kind == "SentenceTransformer" else 0
    assert reports[kind]["in_files"] == reports[kind]["weights"] - copied
