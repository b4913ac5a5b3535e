import ctypes
import errno
import re

import pytest
from documents import ROOT

import memx
from memx._native import library


def test_a_failure_carries_the_librarys_errno_and_message():
    set_setting = library.checked("memx_set", ctypes.c_char_p, ctypes.c_char_p)
    with pytest.raises(memx.Error, match="plenty") as failure:
        set_setting(b"budget", b"plenty")
    assert failure.value.errno == errno.EINVAL


@pytest.mark.parametrize("package", ["torch", "transformers"])
def test_the_declared_versions_are_those_that_are_tested(package):
    def tested(name):
        pins = (ROOT / f"scripts/{name}-requirements.txt").read_text()
        return map(int, re.search(rf"^{package}==(\d+)\.(\d+)", pins, re.MULTILINE).groups())

    (major, oldest), (newest_major, newest) = tested("oldest"), tested("venv")
    declared = re.findall(rf'"{package}([<>=][^"]*)"', (ROOT / "pyproject.toml").read_text())
    assert set(declared) == {f">={major}.{oldest},<{newest_major}.{newest + 1}"}
