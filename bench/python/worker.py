"""An object in a process of its own, because memx has one budget for each process."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


def _serve(make: Callable[[], Any], pipe: Connection) -> None:
    served = make()
    while request := pipe.recv():
        method, arguments = request
        pipe.send(getattr(served, method)(*arguments))


class Worker:
    """Does nothing between calls. Make it before the parent starts memx or PyTorch's threads."""

    def __init__(self, name: str, make: Callable[[], Any]) -> None:
        self.name = name
        # A fork saves the imports.
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(make, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            self._pipe.send((method, arguments))
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise SystemExit(f"{self.name} ended with status {self._process.exitcode}") from None

    def wait_until_ready(self) -> None:
        self.call("__sizeof__")

    def stop(self) -> None:
        self._pipe.send(None)
        self._process.join()
