"""Runs checks in another process, so that a crash, a hang or a lost GPU ends only one of them."""

import contextlib
import faulthandler
import gc
import importlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from gpu_kit.outcome import Outcome, Setup


def _serve(setup: Setup, log: Path, pipe: Connection) -> None:
    # So that the programs that it starts can be ended with it.
    os.setpgid(0, 0)
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    faulthandler.enable()
    while True:
        function, seconds = pipe.recv()
        faulthandler.dump_traceback_later(0.9 * seconds)
        try:
            # Before PyTorch, which would load the machine's C++ library, and that may be too old.
            importlib.import_module("memx")
            outcome = pkgutil.resolve_name(f"gpu_kit.{function}")(setup) or Outcome.PASSED
        except Exception:
            traceback.print_exc()
            outcome = Outcome.FAILED
        gc.collect()
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        pipe.send(outcome)


class Worker(contextlib.AbstractContextManager["Worker"]):
    """One process serves until a check fails, since importing PyTorch takes long."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._log = setup.folder / "output.txt"
        self._process: BaseProcess | None = None

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _start(self) -> BaseProcess:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._setup, self._log, theirs))
        process.start()
        theirs.close()
        return process

    def _stop(self) -> None:
        if self._process is not None and self._process.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()
        self._process = None

    def call(self, function: str, seconds: float) -> tuple[Outcome, str]:
        """The outcome of "module:function", and what it printed."""
        if seconds <= 0:
            return Outcome.FAILED, "Not started: the time was used up.\n"
        self._log.write_bytes(b"")
        self._process = self._process or self._start()
        outcome, cause = Outcome.FAILED, ""
        try:
            self._pipe.send((function, seconds))
            if self._pipe.poll(seconds):
                outcome = self._pipe.recv()
            else:
                cause = f"Stopped after {seconds:.0f} s.\n"
        except (EOFError, ConnectionError):
            self._process.join()
            cause = f"The process ended with status {self._process.exitcode}.\n"
        if outcome is Outcome.FAILED:
            self._stop()
        return outcome, self._log.read_text(errors="replace") + cause
