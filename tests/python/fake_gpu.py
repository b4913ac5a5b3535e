"""Runs a test on the fake driver of tests/gpu/fake, in a process of its own, away from PyTorch."""

import ctypes
import gc
import inspect
import os
import runpy
import subprocess
import sys
from pathlib import Path

from memx._native import library

MIB = 1 << 20
CARD = 256 * MIB
FAKE = library.PATH.parent.parent / "tests/gpu/fake/libcuda.so.1"


def on_fake_gpu(test):
    """The test gets the fake's controls, and fails on any rule that it sees broken."""

    def run():
        command = [sys.executable, __file__, inspect.getfile(test), test.__name__]
        search = os.pathsep.join(filter(None, [str(FAKE.parent), os.getenv("LD_LIBRARY_PATH")]))
        done = subprocess.run(
            command,
            env={**os.environ, "LD_LIBRARY_PATH": search},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr

    run.body = test
    return run


class Fake:
    """The functions of for_python.cpp, without their prefix. Every number is 64 bits wide."""

    def __getattr__(self, name):
        function = getattr(ctypes.CDLL(str(FAKE)), f"fake_cuda_{name}")
        function.restype = ctypes.c_char_p if name == "take_violations" else ctypes.c_uint64
        return lambda *values: function(
            *(
                value.encode() if isinstance(value, str) else ctypes.c_uint64(value)
                for value in values
            )
        )


def main():
    fake = Fake()
    fake.reset(2, CARD, 2 * MIB)
    runpy.run_path(str(Path(sys.argv[1])))[sys.argv[2]].body(fake)
    gc.collect()
    violations = fake.take_violations()
    assert not violations, violations.decode()
    assert fake.used_bytes(0) + fake.used_bytes(1) == 0, "device memory has leaked"


if __name__ == "__main__":
    main()
