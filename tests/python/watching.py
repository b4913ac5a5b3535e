"""What the tests of memx-top share: processes to watch, and a terminal to watch them in."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

MIB = 1 << 20
UTF8 = {"LC_ALL": "C.UTF-8"}
NASTY_NAME = 'kv "1"\\ \x1b[2J\x1b]0;owned\x07\n\u202e\x9b31m 模型'


def eventually(probe, patience=30):
    """Calls it until its assertions hold, since figures are published with a delay."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return probe()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def need(program):
    path = shutil.which(program)
    if path is None:
        pytest.skip(f"{program} is not installed; ./dev setup gets it")
    return path


def run_top(*arguments, env=None, code=0, **options):
    result = subprocess.run(
        ["memx-top", *map(str, arguments)],
        env=os.environ | UTF8 | {"COLUMNS": "80"} | (env or {}),
        capture_output=True,
        text=True,
        timeout=60,
        **options,
    )
    assert result.returncode == code, result.stderr
    return result


def write_capsule(folder, size):
    """Returns the path of a capsule of bell-shaped F16 values."""
    values = np.random.default_rng(1).standard_normal(size // 2, np.float32) * 0.02
    halves = values.astype(np.float16)
    tensors = {f"layer.{i}": part for i, part in enumerate(np.split(halves, 8))}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    command = ["memx-capsule", "build", "model.safetensors", "-o", "model.memx"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=120)
    return folder / "model.memx"


class Subject:
    """A process that uses memx and does as it is told: see programs/top_subject.py."""

    def __init__(self, env=None):
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).parent / "programs/top_subject.py"],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()

    def do(self, code):
        print(json.dumps(code), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def ask(self, expression):
        return self.do(f"answer = {expression}")

    def load(self, path, budget):
        self.do(f"model = memx.load_file({str(path)!r}, framework='numpy', budget={budget!r})")

    def block(self):
        """The path of its block of counters."""
        links = Path(f"/proc/{self.pid}/fd").iterdir()
        (path,) = [link for link in links if "memx-watch" in os.path.realpath(link)]
        return path

    def seen(self, interval=0.1):
        """What memx-top says of it."""

        def look():
            (process,) = json.loads(run_top("--json", "-p", self.pid, "-i", interval).stdout)[
                "processes"
            ]
            return process

        return eventually(look)


class Tmux:
    """A shell in a tmux server of its own."""

    def __init__(self, folder, width=80, height=24):
        self.command = [need("tmux"), "-u", "-f", os.devnull, "-S", folder / "tmux"]
        shell = "env PS1='ready> ' HISTFILE= bash --norc --noediting"
        self.run("new-session", "-d", "-x", width, "-y", height, "-c", folder, shell)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        subprocess.run([*self.command, "kill-server"], capture_output=True, timeout=30)

    def run(self, *arguments):
        env = os.environ | UTF8 | {"NO_COLOR": "", "SHELL": "/bin/sh"}
        command = [*self.command, *map(str, arguments)]
        return subprocess.check_output(command, env=env, text=True, timeout=30)

    def press(self, *keys):
        self.run("send-keys", *keys)

    def enter(self, line):
        self.press("-l", line + "\n")

    def screen(self, *options):
        return self.run("capture-pane", "-p", *options)

    def state(self, format_):
        return self.run("display-message", "-p", format_).strip()

    def shows(self, *texts):
        """Waits for them all, and returns the screen."""

        def look():
            screen = self.screen()
            assert all(text in screen for text in texts), screen
            return screen

        return eventually(look)
