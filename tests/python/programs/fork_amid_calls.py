"""Forks while another thread is applying a patch and is inside an allocation."""

import os
import signal
import threading

import memx
from memx import _patches
from memx._memory import shutdown

inside, done = threading.Event(), threading.Event()


def stay_inside():
    with _patches._lock, shutdown.allocating():
        inside.set()
        done.wait()


assert memx.stats().faults == 0
threading.Thread(target=stay_inside).start()
inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(20)
    with _patches._lock:
        os._exit(len(shutdown._under_way))
done.set()
print(os.waitpid(child, 0)[1])
