"""Exits while threads read managed tensors. Usage: FILE"""

import atexit
import sys
import threading

import memx

rows = memx.load_file(sys.argv[1], framework="numpy", budget="16MiB")["rows"]
total = rows.sum()
started = threading.Barrier(4)


def read_for_ever():
    started.wait()
    while True:
        assert rows.sum() == total


for _ in range(3):
    threading.Thread(target=read_for_ever, daemon=True).start()
started.wait()
atexit.register(lambda: print(rows.sum() == total))
