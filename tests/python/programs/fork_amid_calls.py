"""Forks while another thread is inside from_pretrained and inside an allocation."""

import os
import signal
import threading

import memx
from memx import _pretrained
from memx.runtime import _shutdown

inside, done = threading.Event(), threading.Event()


def stay_inside():
    with _pretrained._loading, _shutdown.allocating():
        inside.set()
        done.wait()


assert memx.stats().faults == 0
threading.Thread(target=stay_inside).start()
inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(20)
    with _pretrained._loading:
        os._exit(len(_shutdown._under_way))
done.set()
print(os.waitpid(child, 0)[1])
