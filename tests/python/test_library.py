import ctypes
import errno

import pytest

import memx
from memx._native import library


def test_a_failure_carries_the_librarys_errno_and_message():
    set_setting = library.checked("memx_set", ctypes.c_char_p, ctypes.c_char_p)
    with pytest.raises(memx.Error, match="plenty") as failure:
        set_setting(b"budget", b"plenty")
    assert failure.value.errno == errno.EINVAL
