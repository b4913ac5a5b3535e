import sys
import tempfile
from pathlib import Path

import pytest
from launching import ROOT, SMOLLM

sys.path += [str(ROOT / "bench/python"), str(ROOT / "tests/python")]


@pytest.fixture(scope="module")
def disk():
    """A folder that, unlike /tmp, is on a disk."""
    with tempfile.TemporaryDirectory(prefix="memx-test-", dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def smollm():
    import huggingface_hub

    try:
        patterns = ["*.json", "merges.txt", "model.safetensors"]
        return Path(
            huggingface_hub.snapshot_download(
                SMOLLM, allow_patterns=patterns, ignore_patterns=["*/*"]
            )
        )
    except OSError as error:
        pytest.skip(f"cannot download {SMOLLM}: {error}")
