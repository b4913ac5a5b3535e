"""Running commands with and without memx-run."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
os.environ["PATH"] = f"{ROOT}/build/dev/tools/memx-run:{os.environ['PATH']}"
MIB = 1 << 20
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Servers are on this machine, whatever proxy the environment names.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(**changes):
    ours = ("LLAMA_ARG_", "MEMX_BUDGET", "MEMX_LOG", "OMP_WAIT", "GOMP_", "KMP_")
    return {k: v for k, v in os.environ.items() if not k.startswith(ours)} | changes


def run(*command, status=0, cwd=None, **variables):
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def under(budget_mib, *options):
    return ["memx-run", "--report", f"--budget={budget_mib}MiB", *options, "--"]


def pack(source, capsule):
    run("memx-capsule", "build", source, "-o", capsule)
    return capsule


@dataclass
class Report:
    managed: list[str]
    peak_rss: float
    read: float

    @staticmethod
    def of(errors):
        text = errors[errors.rindex("memx-run report") :]

        def size(pattern):
            units = {"B": 1, "KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30}
            found = re.findall(pattern.format(r"([\d.]+) (\w+)"), text)
            return sum(float(number) * units[unit] for number, unit in found)

        managed = re.findall(r"managed +(/.*), \d", text)
        return Report(managed, size("peak RSS of {}"), size("{} read from disk"))


def peak_in(status):
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


@dataclass
class Server:
    port: int
    process: subprocess.Popen
    log: Path

    def ask(self, path, body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}",
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with DIRECT.open(request, timeout=600) as answer:
            return json.load(answer)

    def peak_rss(self):
        """The sum of the kernel's counts for its processes."""
        total, pids = 0, [self.process.pid]
        while pids:
            folder = Path(f"/proc/{pids.pop()}")
            total += peak_in((folder / "status").read_text())
            for children in folder.glob("task/*/children"):
                pids += children.read_text().split()
        return total

    def is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            self.ask("/health")
        except (urllib.error.URLError, ConnectionError):
            return False
        return True


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def serving(command, log, **variables):
    """Adds --host and --port. At the end SIGTERM must stop it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            env=environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        server = Server(port, process, log)
        wait_until(server.is_up)
        yield server
        process.terminate()
        assert process.wait(60) in (0, -signal.SIGTERM), log.read_text()
    finally:
        process.kill()
        process.wait()
