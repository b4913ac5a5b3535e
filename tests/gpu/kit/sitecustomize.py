"""Gives each of the kit's Python processes the stand-in for a card."""

import sys

if "--multiprocessing-fork" in sys.orig_argv:
    sys.path.insert(0, "/kit")
    # First, as in the kit: the root has no C++ library for PyTorch but the kit's.
    import memx  # noqa: F401, I001
    import pytest
    from mirrored_gpu import MirroredGpu

    MirroredGpu(pytest.MonkeyPatch(), 256 << 20)
